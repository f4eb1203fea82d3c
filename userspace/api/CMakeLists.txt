cordon_library(cordon_api cordon_controller)
cordon_embed(cordon_api openapi_json http/openapi.json)
