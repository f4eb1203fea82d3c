// A bash script, loaded into an empty guest. In a session, its folder and exported variables last.
#include "userspace/controller/environment.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {
namespace {

constexpr const char* kBash = "/bin/bash";
// On the command line, a script that says `pkill -f server` would kill itself.
constexpr const char* kRunScript = R"(export -n __cordon_script; eval -- "$__cordon_script")";

// Each script has a shell of its own, so that scripts can run side by side, and one that exits or is killed
// costs the session nothing. A shell replays a journal as it starts, and adds only its own changes as it
// exits, so a slow script does not undo a quick one's. It uses builtins alone, and never forks.
constexpr std::string_view kShellPrelude = R"bash(
declare -A __cordon_before __cordon_after
__cordon_journal=/dev/shm/.cordon-shell

__cordon_note() {
  local -n __cordon_into=$1
  local __cordon_name
  eval 'set --' '"${!'{{A..Z},{a..z},_}'@}"'
  for __cordon_name; do
    case $__cordon_name in _ | __cordon_* | PWD | SHLVL | SHELLOPTS | BASHOPTS) continue ;; esac
    if [[ ${!__cordon_name@a} == *x* ]]; then __cordon_into[$__cordon_name]=${!__cordon_name}; fi
  done
}

__cordon_restore() {
  local __cordon_name __cordon_folder=$PWD
  for __cordon_name in $__cordon_given; do __cordon_before[$__cordon_name]=${!__cordon_name}; done
  if [[ -f $__cordon_journal ]]; then . "$__cordon_journal"; fi
  for __cordon_name in "${!__cordon_before[@]}"; do export "$__cordon_name=${__cordon_before[$__cordon_name]}"; done
  if [[ ! $__cordon_stay && $__cordon_folder != "$PWD" ]]; then OLDPWD=$OLDPWD cd -- "$__cordon_folder"; fi
  unset BASH_ENV __cordon_given __cordon_stay
  __cordon_start=$PWD
  __cordon_note __cordon_before
}

__cordon_save() {
  local __cordon_status=$? __cordon_name __cordon_line= -
  set +aeuxC -B
  [[ $BASHPID == "$$" ]] || return "$__cordon_status"
  __cordon_note __cordon_after
  for __cordon_name in "${!__cordon_before[@]}"; do
    [[ ${__cordon_after[$__cordon_name]+set} ]] || __cordon_line+="unset $__cordon_name;"
  done
  for __cordon_name in "${!__cordon_after[@]}"; do
    [[ ${__cordon_before[$__cordon_name]+=${__cordon_before[$__cordon_name]}} == "=${__cordon_after[$__cordon_name]}" ]] ||
      __cordon_line+="export $__cordon_name=${__cordon_after[$__cordon_name]@Q};"
  done
  [[ $PWD == "$__cordon_start" ]] || __cordon_line+="__cordon_folder=${PWD@Q};"
  [[ ! $__cordon_line ]] || builtin printf '%s\n' "$__cordon_line" >>"$__cordon_journal"
  return "$__cordon_status"
}

# A coding agent's host keeps no variable, and a folder only within the project and after a success. The folder
# counts for as long as the host's own stays the same.
__cordon_restore_folder() {
  local __cordon_base __cordon_folder
  __cordon_start=$PWD
  if [[ -f $__cordon_journal-folder ]]; then . "$__cordon_journal-folder"; fi
  if [[ $__cordon_base == "$PWD" && -d $__cordon_folder ]]; then cd -- "$__cordon_folder"; fi
  __cordon_first=$PWD
  __cordon_save() {
    local __cordon_status=$? __cordon_folder=$PWD -
    set +aeuxC
    [[ $BASHPID == "$$" && $__cordon_status == 0 && $PWD != "$__cordon_first" ]] || return "$__cordon_status"
    [[ $PWD/ == "$__cordon_project"/* ]] || __cordon_folder=$__cordon_project
    builtin printf '__cordon_base=%q __cordon_folder=%q\n' "$__cordon_start" "$__cordon_folder" >>"$__cordon_journal-folder"
  }
}

# A script's own EXIT trap would take the place of the one below.
trap() {
  builtin trap "$@" || return
  [[ ${1-} != -- ]] || shift
  if [[ $# -gt 1 && $1 != -?* && " ${*:2} " == *\ @(EXIT|exit|0)\ * ]]; then
    builtin trap -- "{ __cordon_save && :; } 2>/dev/null; ${1#-}" EXIT
  fi
}

builtin trap '{ __cordon_save && :; } 2>/dev/null' EXIT
case ${CORDON_SHELL_KEEPS-} in
  folder) __cordon_restore_folder ;;
  nothing) unset -f trap; builtin trap - EXIT ;;
  *) __cordon_restore ;;
esac
export -n __cordon_project
unset BASH_ENV __cordon_given __cordon_stay CORDON_SHELL_KEEPS
)bash";

void set_bash_task(vmm::Start& start, const ActionRequest& request, const Plan& plan) {
  vmm::Program shell{{kBash, "-c", kRunScript, request.filename.empty() ? "bash" : request.filename},
                     with_request_variables(action_environment(*plan.policy, ""), request)};
  shell.environment.push_back("__cordon_script=" + request.code);
  if (!request.argv.empty())
    shell.argv.insert(shell.argv.end(), request.argv.begin() + 1, request.argv.end());
  if (!request.session.empty()) {
    // The request's own variables and folder win over the journal's.
    std::string given;
    for (const auto& [name, value] : request.env) given += name + ' ';
    shell.environment.insert(shell.environment.end(),
                             {"BASH_ENV=/run/cordon/shell.bash", "__cordon_given=" + given,
                              "__cordon_project=" + request.workspace,
                              request.cwd.empty() ? "__cordon_stay=" : "__cordon_stay=1"});
  }
  start.task = std::move(shell);
}

}  // namespace

vmm::ProvidedFile shell_prelude() { return {"shell.bash", sealed_memory_file("shell.bash", kShellPrelude)}; }

const Runtime kBashRuntime{.name = "bash", .takes_code = true, .program = kBash, .set_task = set_bash_task};

}  // namespace cordon::controller
