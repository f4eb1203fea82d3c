// What the controller and a cell say to each other. The controller trusts only Jailed, which a cell sends
// before any guest code runs.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/fd.hpp"

// Lists a message's fields for the wire format.
#define CORDON_FIELDS(...) \
  auto fields() { return std::tie(__VA_ARGS__); }

namespace cordon::vmm {

inline constexpr const char* kGuestHome = "/home/cordon";
inline constexpr const char* kGuestUser = "cordon";

// A host file or folder shown under another name. The policy tables decide what may be done there.
struct Mount {
  std::string host;       // absolute, with no symbolic link
  std::string guest;      // absolute and normal
  bool writable = false;  // if not, nothing changes by this name, even where the policy allows it by another
  CORDON_FIELDS(host, guest, writable)
};

// An outer bound for Landlock: every grant of the policy lies beneath one of these.
struct Root {
  std::string path;
  bool writable = false;
  CORDON_FIELDS(path, writable)
};

// A read-only file that the guest finds at /run/cordon/<name>.
struct ProvidedFile {
  std::string name;
  Fd content;  // a sealed file
  CORDON_FIELDS(name, content)
};

// For a cell without a template: the program to load. argv[0] is its path, or a name to find in PATH.
struct Program {
  std::vector<std::string> argv;
  std::vector<std::string> environment;
  CORDON_FIELDS(argv, environment)
};

// For a cell without a template: a program that warms up an interpreter, and saves itself as one.
struct TemplateProgram {
  Program program;
  Fd file;  // empty, for the template
  CORDON_FIELDS(program, file)
};

// For a cell cloned from a template: the code that its interpreter is to run.
struct Code {
  std::string source;
  std::string filename;                  // for tracebacks; empty for code that came from no file
  std::vector<std::string> argv;         // sys.argv
  std::string screen;                    // the screen's settings as JSON; empty when it is off
  std::vector<std::string> environment;  // NAME=VALUE, over the template's own
  bool notebook = false;                 // run it as a notebook's cell
  CORDON_FIELDS(source, filename, argv, screen, environment, notebook)
};

// For a cell cloned from a template: a session. Its actions follow, as session_messages.hpp says.
struct Turns {
  CORDON_FIELDS()
};

using Task = std::variant<Program, TemplateProgram, Code, Turns>;

struct TerminalSize {
  std::uint16_t rows = 0;
  std::uint16_t columns = 0;
  CORDON_FIELDS(rows, columns)
};

// The controller's first message. A guest reaches no file or address before Release follows it.
struct Start {
  Fd tables;                     // the compiled policy (bpf/matcher.h), as a sealed file
  bool kernel_enforces = false;  // BPF LSM is bound to this cell; otherwise the cell and Landlock enforce
  Fd labels;                     // SharedLabels, if the cell enforces and the tables have marks
  std::vector<Root> roots;
  std::vector<Mount> mounts;
  std::vector<ProvidedFile> files;
  std::string working_directory = "/output";
  std::string cwd;                 // if given, the guest goes on to this folder, as chdir would
  std::uint64_t memory_limit = 0;  // shown to the guest; the controller enforces it
  std::uint64_t disk_limit = 0;
  std::uint32_t process_limit = 0;
  Fd input;                    // if given, the guest's standard input in place of the pipe
  bool input_is_null = false;  // /dev/null takes that place
  TerminalSize terminal;       // unless it has no rows, the guest's standard streams are a terminal
  Task task;

  // -1 unless the task is to save a template.
  int template_file() const {
    const auto* saving = std::get_if<TemplateProgram>(&task);
    return saving ? saving->file.get() : -1;
  }
  bool saves_template() const { return std::holds_alternative<TemplateProgram>(task); }
  CORDON_FIELDS(tables, kernel_enforces, labels, roots, mounts, files, working_directory, cwd, memory_limit,
                disk_limit, process_limit, input, input_is_null, terminal, task)
};

// The controller's second and last: the action is on record, and may run. The cell confines itself meanwhile.
struct Release {
  CORDON_FIELDS()
};

// The cell's first message: the jail is complete.
struct Jailed {
  Fd init;  // pidfd of the namespace's first process: kill it to end the action; readable once all are gone
  std::int32_t init_pid = 0;         // as the controller sees it
  std::uint64_t pid_namespace = 0;   // inode number
  std::uint64_t private_device = 0;  // st_dev of the private file system
  Fd input;                          // the far ends of the guest's three standard pipes
  Fd output;
  Fd errors;
  Fd private_output;  // the private /output folder, open for reading
  Fd launcher;        // to process 1, for a session
  Fd journal;         // see journal.hpp
  CORDON_FIELDS(init, init_pid, pid_namespace, private_device, input, output, errors, private_output,
                launcher, journal)
};

// The guest is parked. Start may be sent at any time after Jailed, and takes least time after this.
struct Ready {
  CORDON_FIELDS()
};

// A session is confined and released, and can take actions.
struct Opened {
  CORDON_FIELDS()
};

// A set-up step failed, and no action code ran.
struct Failed {
  std::string reason;
  CORDON_FIELDS(reason)
};

// The cell refused an operation or, if `allowed`, has made one that the policy watches.
struct Access {
  std::uint32_t operation = 0;  // enum cordon_operation
  std::uint32_t rule = 0;
  bool allowed = false;
  std::string target;  // a host or private path, "address:port", or "family/type/protocol"
  // The rest is for one that was allowed.
  std::string new_target;  // the name that a rename or link gives to `target`
  std::uint32_t new_rule = 0;
  std::int32_t error = 0;         // the call's errno
  bool judged_by_kernel = false;  // which has then reported what a trial would refuse
  bool is_in_journal = false;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  CORDON_FIELDS(operation, rule, allowed, target, new_target, new_rule, error, judged_by_kernel,
                is_in_journal, time)
};

// An entry that did not get into the journal, or one that only wakes its reader.
struct JournalEntry {
  std::string bytes;
  CORDON_FIELDS(bytes)
};

// The source line behind the refusals since the last Line, whoever enforced them. It may never come.
struct Line {
  std::uint32_t line = 0;
  CORDON_FIELDS(line)
};

// The guest made a call that the table lacks. Each process reports a name once.
struct Unsupported {
  std::string name;
  CORDON_FIELDS(name)
};

// A stream for one guest thread's requests to the broker, one at a time. A request and its reply are each a
// 32-bit length in host order and then that many bytes.
struct BrokerStream {
  Fd stream;
  CORDON_FIELDS(stream)
};

// The guest sent a datagram to its name server.
struct NameQuery {
  std::string query;
  Fd reply_to;  // a Unix datagram socket, whose peer is the guest's
  CORDON_FIELDS(query, reply_to)
};

// Names resolve to addresses in 240.0.0.0/8, which no network routes.
inline constexpr std::uint8_t kBrokeredNetwork = 240;
// 240.255.0.53 in host order, which is beyond the address of any name.
inline constexpr std::uint32_t kNameServer = std::uint32_t{kBrokeredNetwork} << 24 | 255 << 16 | 53;

// The guest made a TCP connection to a brokered address. The controller first writes a 32-bit errno in host
// order, 0 once connected; from then on the stream is the guest's socket.
struct Connect {
  Fd stream;
  std::uint32_t address = 0;  // host order
  std::uint16_t port = 0;
  CORDON_FIELDS(stream, address, port)
};

// The template is in TemplateProgram::file. It is stale once any of these host paths appears, goes or
// changes.
struct TemplateSaved {
  std::vector<std::string> dependencies;
  CORDON_FIELDS(dependencies)
};

// The last message: no guest process runs any more, and all output is in the pipes.
struct Exited {
  std::int32_t code = 0;
  std::int32_t signal = 0;
  CORDON_FIELDS(code, signal)
};

using CellMessage = std::variant<Jailed, Ready, Failed, Access, Line, Unsupported, BrokerStream, NameQuery,
                                 Connect, TemplateSaved, Exited, Opened, JournalEntry>;

}  // namespace cordon::vmm
