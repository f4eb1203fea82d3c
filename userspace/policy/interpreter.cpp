#include "userspace/policy/interpreter.hpp"

#include <fcntl.h>

#include <sstream>

#include "base/fd.hpp"
#include "userspace/common/search_path.hpp"

namespace cordon::policy {
namespace {

bool path_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

// Empty if the file cannot be read. It may be anything that an action left behind, so this never waits.
std::string read_start(const std::string& path, std::size_t size) {
  if (!is_file(path)) return {};
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(::read(file.get(), bytes.data(), size), 0));
  return bytes;
}

// The folder of the interpreter that a virtual environment was made from.
std::string venv_home(const std::string& config) {
  std::istringstream lines(read_start(config, 8192));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = line.find('/');
    if (line.starts_with("home") && start != line.npos)
      return line.substr(start, line.find_last_not_of(" \r/") + 1 - start);
  }
  return {};
}

void add_under(std::vector<Glob>& globs, const std::string& folder,
               std::initializer_list<const char*> patterns) {
  for (const char* pattern : patterns) globs.push_back(Glob::parse(pattern).under(folder));
}

// Debian keeps sitecustomize.py in /etc/python3.11 and the like.
void add_settings_folder(InterpreterFiles& files, const std::string& program) {
  if (is_named_python(program))
    files.read.push_back(Glob::literal("/etc" + program.substr(program.rfind('/'))));
}

// Only Python's own parts of the prefix, which may be a home folder or a project.
void add_installation(InterpreterFiles& files, const std::string& programs) {
  const std::string prefix = parent_of(programs);
  if (prefix == "/usr" || prefix == "/usr/local") return;
  add_under(files.read, prefix, {"/lib/python3*", "/lib/lib*.so*", "/lib64/python3*", "/lib64/lib*.so*"});
  add_under(files.read, programs, {"/python*"});
  // CPython looks for a zipped library in every folder above it, and some of those have a lib of their own.
  for (std::string above = prefix; above != "/";)
    add_under(files.absent, above = parent_of(above), {"/lib/python3*.zip"});
  if (path_exists(prefix + "/conda-meta")) {
    add_under(files.read, prefix,
              {"/bin", "/lib", "/share", "/fonts", "/etc/fonts", "/ssl/cacert.pem", "/ssl/cert.pem",
               "/ssl/openssl.cnf"});
  }
}

}  // namespace

InterpreterFiles interpreter_files(const std::string& interpreter, LinkResolver& resolver) {
  InterpreterFiles files;
  const std::string real = resolver.resolve(interpreter).path;
  if (!is_named_python(real)) return files;
  add_installation(files, parent_of(real));
  add_settings_folder(files, real);

  const std::string programs = resolver.resolve(parent_of(interpreter)).path;
  const std::string venv = parent_of(programs);
  if (!is_file(venv + "/pyvenv.cfg")) return files;
  add_under(files.read, venv, {"/pyvenv.cfg", "/lib/python3*", "/lib64/python3*"});
  add_under(files.read, venv, {"/bin"});
  if (const std::string home = venv_home(venv + "/pyvenv.cfg"); !home.empty()) {
    add_installation(files, resolver.resolve(home).path);
    add_under(files.read, home, {"/python*"});
    add_settings_folder(files, resolver.resolve(home + "/python3").path);
  }
  return files;
}

std::vector<Glob> node_files(const std::string& program) {
  std::vector<Glob> files;
  const std::string prefix = parent_of(parent_of(program));
  if (program != prefix + "/bin/node" || prefix == "/usr" || prefix == "/usr/local") return files;
  add_under(files, prefix, {"/lib/node_modules"});
  if (path_exists(prefix + "/conda-meta"))
    add_under(files, prefix, {"/lib/lib*.so*", "/ssl/cacert.pem", "/ssl/cert.pem", "/ssl/openssl.cnf"});
  return files;
}

bool is_named_python(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("python") && name.find_first_not_of("0123456789.td", 6) == name.npos;
}

std::string find_program(const std::string& name) {
  return search_path("/usr/local/bin:/usr/bin", name).value_or("");
}

std::vector<std::string> script_interpreters(const std::string& program) {
  const std::string start = read_start(program, 256);
  if (!start.starts_with("#!")) return {};
  std::string interpreter;
  std::string argument;
  std::istringstream(start.substr(2, start.find('\n') - 2)) >> interpreter >> argument;
  if (!interpreter.starts_with('/')) return {};
  if (interpreter.ends_with("/env") && !argument.empty() && argument.find('/') == argument.npos) {
    if (const std::string found = find_program(argument); !found.empty()) return {interpreter, found};
  }
  return {interpreter};
}

}  // namespace cordon::policy
