# shellcheck shell=bash
# Cordon names its own commands and options. When it offers none, the shell completes file names.
_cordon() {
  mapfile -t COMPREPLY < <("$1" complete-words -- "${COMP_WORDS[@]:1:COMP_CWORD}")
}
complete -o default -F _cordon cordon
