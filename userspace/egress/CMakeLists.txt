find_library(NGHTTP2_ARCHIVE libnghttp2.a REQUIRED)
cordon_library(cordon_egress cordon_policy cordon_audit ${NGHTTP2_ARCHIVE})
