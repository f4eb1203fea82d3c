cordon_library(cordon_policy cordon_common cordon_view)
cordon_embed(cordon_policy runtime_policy ${PROJECT_SOURCE_DIR}/policies/runtime.toml)
