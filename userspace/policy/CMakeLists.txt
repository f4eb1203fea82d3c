find_library(RE2_ARCHIVE libre2.a REQUIRED)
cordon_library(cordon_policy cordon_common cordon_view ${RE2_ARCHIVE})
cordon_embed(cordon_policy runtime_policy ${PROJECT_SOURCE_DIR}/policies/runtime.toml)
