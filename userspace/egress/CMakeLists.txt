cordon_archives(nghttp2 libnghttp2)
cordon_library(cordon_egress cordon_policy cordon_audit ${nghttp2})
