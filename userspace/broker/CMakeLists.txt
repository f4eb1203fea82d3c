find_library(RE2_ARCHIVE libre2.a REQUIRED)
cordon_library(cordon_broker cordon_policy cordon_audit ${RE2_ARCHIVE})
