// Any bytes as an audit log: reading never crashes, and nothing printed from it holds a control character.
#include <fcntl.h>

#include <cstdlib>
#include <filesystem>

#include "userspace/audit/describe.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/search.hpp"
#include "userspace/audit/verify.hpp"
#include "userspace/common/text.hpp"

namespace {

using namespace cordon;

struct ScratchLog {
  ScratchLog() { mkdtemp(folder.data()); }
  ~ScratchLog() { std::filesystem::remove_all(folder); }
  std::string folder = std::filesystem::temp_directory_path() / "cordon-fuzz-XXXXXX";
};

void require_inert(const std::string& text) {
  if (printable(text) != text) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const ScratchLog scratch;
  static const audit::Store store(scratch.folder + "/audit.jsonl");
  const std::string bytes(data, data + size);
  // The same bytes again as the rest of a record, which chance alone would seldom begin.
  const std::string text =
      bytes + "\n" + R"({"v":1,"seq":1,"time":"2027-01-02T00:00:00Z","type":"violation",)" + bytes + "}\n";
  unlink(store.log().c_str());
  write_all(audit::open_private(store.log(), O_WRONLY).get(), text, "the log");

  audit::current_head(store);
  if (const auto damage = audit::verify(store).damage) require_inert(damage->message);
  for (audit::Search search(store, {}); search.next();) {
    require_inert(audit::describe_with_ids(search.record()));
    for (const audit::Format format :
         {audit::append_ocsf, audit::append_ecs, audit::append_cef, audit::append_csv, audit::append_otlp}) {
      std::string event;
      format(event, search.record(), "host");
      require_inert(event);
    }
  }
  return 0;
}
