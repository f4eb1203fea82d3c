#include "userspace/controller/planner.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "base/path.hpp"
#include "userspace/common/search_path.hpp"
#include "userspace/policy/interpreter.hpp"
#include "vmm/guest/places.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kMostCeilingBytesOnTheLoop = 4096;

std::chrono::milliseconds timeout_for(const Origin& origin, const policy::Policy& policy,
                                      std::optional<double> seconds) {
  constexpr double kLongestSeconds = 1e9;
  if (!seconds) return policy.limits().timeout;
  if (!(*seconds > 0)) throw Error("the timeout must be more than 0 seconds");
  const std::chrono::milliseconds wanted(std::lround(std::ceil(std::min(*seconds, kLongestSeconds) * 1000)));
  return origin.owns_policy ? policy.bounded_timeout(wanted) : std::min(wanted, policy.limits().timeout);
}

// The host path of a program, as a guest would find it that starts in `start`.
std::string find_program(const Caller& caller, std::string name, const std::filesystem::path& start,
                         const std::optional<std::string>& folders) {
  const CallerRights rights(caller);
  if (name.find('/') != std::string::npos) name = start / name;
  if (name.starts_with('/')) {
    // A missing path may be the guest's name for a mounted file, which the compiler resolves.
    if (::faccessat(AT_FDCWD, name.c_str(), R_OK | X_OK, AT_EACCESS) != 0 && errno != ENOENT)
      throw_errno("run " + name);
    return name;
  }
  if (name.find('/') != std::string::npos) throw Error("cannot run " + name + ": the path must be absolute");
  std::string found = folders ? search_path(*folders, name, start).value_or("") : policy::find_program(name);
  if (!found.empty()) return found;
  throw Error("cannot run " + name + ": no such program in PATH");
}

// The host path of a language's interpreter. Version managers keep Node outside the guest's PATH, so the
// controller's own is searched too.
std::string find_interpreter(const Caller& caller, const Runtime& runtime, const std::string& first_folders) {
  std::string name = runtime.program;
  if (name.starts_with('/')) return name;
  const CallerRights rights(caller);
  const char* const own_folders = std::getenv("PATH");
  for (const std::string_view folders : {first_folders.c_str(), own_folders ? own_folders : ""}) {
    if (auto found = search_path(folders, name, "/")) return *std::move(found);
  }
  if (std::string found = policy::find_program(name); !found.empty()) return found;
  throw Error("cannot run " + std::string(runtime.name) + ": there is no " + name +
              " in the controller's PATH; install it, or add its folder there");
}

// It is in every guest, and on no host.
bool is_guest_command(const std::string& name) {
  return is_within(name, vmm::kGuestCommandFolder) || std::ranges::count(vmm::kGuestCommands, name) != 0;
}

// Throws Error unless the tables already allow what `grants` would add.
void require_granted(const policy::Compiled& compiled, const policy::Grants& grants) {
  const cordon_tables tables = compiled.tables();
  const auto require = [&](const std::string& folder, cordon_operation operation, const std::string& verb) {
    if (folder.empty()) return;
    const unsigned state = cordon_walk(&tables, cordon_start(&tables, 0), folder);
    if (!cordon_decide_path(&tables, state, operation, 1).allowed)
      throw Error("the profile does not let actions " + verb + " " + folder +
                  ", and a request cannot widen it");
  };
  require(grants.input, CORDON_OP_LIST, "read");
  require(grants.output, CORDON_OP_WRITE, "write");
  require(grants.workspace, CORDON_OP_WRITE, "write");
  for (const std::string& folder : grants.readable) require(folder, CORDON_OP_LIST, "read");
}

}  // namespace

void Planner::plan(const Origin& origin, const ProfileSettings& profile,
                   std::shared_ptr<const policy::Policy> granted, const ActionRequest& request, Done done) {
  const auto draft = std::make_shared<Draft>(
      Draft{.origin = origin,
            .may_grant = profile.request_grants && origin.principal.empty(),
            .in_session = !request.session.empty(),
            .runtime = request.runtime,
            .owner = request.ceilings.empty() ? Pools::Owner::kProfile : Pools::Owner::kRequest,
            .timeout = request.timeout,
            .named = {.input = request.input, .output = request.output, .workspace = request.workspace},
            .cwd = request.cwd,
            .done = std::move(done)});
  if (!request.working_directory.empty()) draft->named.readable = {request.working_directory};
  if (request.env.contains("PATH")) draft->search_path = request.env.at("PATH");
  if (!request.runtime->takes_code) draft->named.program = request.argv.at(0);

  auto narrow = [policy = std::move(granted), ceilings = request.ceilings]() mutable {
    for (const std::string& ceiling : ceilings) policy = policy::narrow(*policy, ceiling);
    return policy;
  };
  const auto go_on = [this, draft](auto&& narrowed) {
    try {
      draft->plan.policy = narrowed();
      resolve(*draft);
    } catch (const std::exception& error) {
      return draft->done(error);
    }
    check_grants(draft);
  };
  std::size_t bytes = 0;
  for (const std::string& ceiling : request.ceilings) bytes += ceiling.size();
  if (bytes <= kMostCeilingBytesOnTheLoop) return go_on(narrow);
  services_.worker_for(origin).compute(std::move(narrow), go_on);
}

// Throws Error.
void Planner::resolve(Draft& draft) {
  const Caller& caller = draft.origin.caller;
  const policy::Grants& named = draft.named;
  Plan& plan = draft.plan;
  plan.timeout = timeout_for(draft.origin, *plan.policy, draft.timeout);
  if (!named.input.empty()) draft.grants.input = open_folder_as(caller, named.input, "input").path;
  if (!named.output.empty()) {
    HostFolder output = open_folder_as(caller, named.output, "output");
    draft.grants.output = output.path;
    plan.output = std::make_shared<OutputFolder>(caller, std::move(output.fd), OutputFolder::Kind::kHost);
  }
  if (!named.workspace.empty())
    plan.working_directory = draft.grants.workspace =
        open_folder_as(caller, named.workspace, "workspace").path;
  if (!named.readable.empty()) {
    plan.working_directory = open_folder_as(caller, named.readable.front(), "working").path;
    draft.grants.readable = {plan.working_directory};
  }
  if (*draft.runtime->program) {
    plan.program =
        find_interpreter(caller, *draft.runtime, draft.may_grant ? draft.search_path.value_or("") : "");
    // An interpreter can do nothing that Python cannot, except get past the screen.
    if (draft.may_grant || plan.policy->screen().mode != policy::Screen::Mode::kBlock)
      draft.grants.program = plan.program;
  }
  if (draft.runtime->takes_code || !draft.may_grant || is_guest_command(named.program)) return;
  std::filesystem::path start = plan.working_directory;
  if (!draft.cwd.empty()) start = (start.empty() ? "/output" : start) / draft.cwd;
  draft.grants.program = find_program(caller, named.program, start, draft.search_path);
}

void Planner::check_grants(const DraftPointer& draft) {
  if (draft->may_grant || draft->grants == policy::Grants()) return confine(draft);
  with_confinement(draft, {}, [this, draft](const std::shared_ptr<const Confinement>& alone) {
    try {
      require_granted(*alone->compiled, draft->grants);
    } catch (const Error& error) {
      return draft->done(error);
    }
    confine(draft);
  });
}

void Planner::confine_in_session(const DraftPointer& draft) {
  policy::Grants lasting = draft->grants;
  lasting.program.clear();
  with_confinement(draft, lasting, [this, draft](std::shared_ptr<const Confinement> of_session) {
    draft->plan.session_confinement = std::move(of_session);
    with_confinement(draft, draft->grants, [draft](std::shared_ptr<const Confinement> of_action) {
      draft->plan.confinement = std::move(of_action);
      draft->done(std::move(draft->plan));
    });
  });
}

void Planner::confine(const DraftPointer& draft) {
  if (draft->in_session) return confine_in_session(draft);
  const auto find_pool = [this, draft] {
    draft->plan.pool =
        pools_.find_or_open({draft->origin.caller, draft->plan.policy, draft->runtime}, draft->owner);
  };
  // The one cell of a controller of one action gets ready while the policy compiles. Elsewhere a policy that
  // does not compile must not take the place of a pool that works.
  if (!services_.serves_many) find_pool();
  with_confinement(draft, draft->grants, [draft, find_pool](std::shared_ptr<const Confinement> confinement) {
    if (!draft->plan.pool) find_pool();
    draft->plan.confinement = std::move(confinement);
    draft->done(std::move(draft->plan));
  });
}

template <typename Next>
void Planner::with_confinement(const DraftPointer& draft, const policy::Grants& grants, Next next) {
  if (auto kept = confinements_.find(*draft->plan.policy, grants)) return next(std::move(kept));
  confinements_.compile(
      draft->plan.policy, grants, services_.worker_for(draft->origin),
      [draft, next](auto made) { made ? next(std::move(made.value())) : draft->done(Error(made.error())); });
}

}  // namespace cordon::controller
