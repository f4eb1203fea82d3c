#include "userspace/api/file_transfer.hpp"

#include <charconv>

#include "userspace/common/text.hpp"

namespace cordon::api {
namespace {

controller::ActionRequest transfer_request(controller::ActionRequest request, std::vector<std::string> argv) {
  if (request.session.empty()) throw Error(R"(the parameter "session" must be given)");
  const std::string& path = argv.at(1);
  if (path.empty() || path.find('\0') != std::string::npos)
    throw Error("the path is empty, or holds a zero byte");
  request.runtime = &controller::kPythonRuntime;
  request.code = "__cordon_transfer__()";
  request.argv = std::move(argv);
  request.notebook = false;
  request.file_content = false;
  request.moves_file = true;
  return request;
}

[[noreturn]] void fail_transfer(const controller::ActionResult& result, const std::string& what) {
  constexpr std::size_t kMostCauseBytes = 1024;
  const std::string& cause = result.reason.empty() ? result.errors : result.reason;
  throw TransferError(printable("cannot " + what + ": " + shorten(cause, kMostCauseBytes)),
                      result.reason.empty() ? result.exit_code : 0);
}

}  // namespace

controller::ActionRequest put_file_request(controller::ActionRequest base, const std::string& path,
                                           std::uint64_t offset, std::string content) {
  base.stdin_text = std::move(content);
  return transfer_request(std::move(base), {"put_file", path, std::to_string(offset)});
}

controller::ActionRequest get_file_request(controller::ActionRequest base, const std::string& path,
                                           std::uint64_t offset) {
  return transfer_request(std::move(base),
                          {"get_file", path, std::to_string(offset), std::to_string(kFilePartBytes)});
}

void check_put(const controller::ActionResult& result, const std::string& path) {
  if (result.status != controller::Status::kOk) fail_transfer(result, "write " + path);
}

FilePart take_part(controller::ActionResult& result, const std::string& path) {
  if (result.status != controller::Status::kOk) fail_transfer(result, "read " + path);
  FilePart part;
  const char* text = result.out.c_str();
  const auto [end, error] = std::from_chars(text, text + result.out.size(), part.file_size);
  if (error != std::errc() || *end != '\n') fail_transfer(result, "read " + path);
  part.content = std::move(result.out.erase(0, end + 1 - text));
  return part;
}

}  // namespace cordon::api
