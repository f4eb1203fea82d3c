cordon_library(cordon_base)
