cordon_archives(re2 re2)
cordon_library(cordon_policy cordon_common cordon_view ${re2})
cordon_embed(cordon_policy runtime_policy ${PROJECT_SOURCE_DIR}/policies/runtime.toml)
