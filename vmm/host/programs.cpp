#include "vmm/guest/places.hpp"
#include "vmm/host/spawner.hpp"

namespace cordon::vmm {

std::vector<std::string> guest_environment(const std::string& program_folder) {
  std::string path = "/usr/local/bin:/usr/bin:" + std::string(kGuestCommandFolder);
  if (!program_folder.empty() && program_folder != "/usr/bin") path = program_folder + ":" + path;
  return {
      "PATH=" + path,
      std::string("HOME=") + kGuestHome,
      std::string("USER=") + kGuestUser,
      "LANG=C.UTF-8",
      // The runtime is read-only, and a refused cache write would count as a violation.
      "PYTHONDONTWRITEBYTECODE=1",
      "MPLBACKEND=Agg",
  };
}

Program template_program(const std::string& interpreter, const std::vector<std::string>& preload,
                         std::vector<std::string> environment) {
  const char* const boot =
      "import sys; sys.path[:1] = ['/run/cordon', '/run/cordon/guest.zip']; "
      "from cordon_guest import template; template.main()";
  Program program{{interpreter, "-c", boot}, std::move(environment)};
  program.argv.insert(program.argv.end(), preload.begin(), preload.end());
  return program;
}

}  // namespace cordon::vmm
