cordon_library(cordon_audit cordon_common)
cordon_embed(cordon_audit report_css report.css)
