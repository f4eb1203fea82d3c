#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/labels.hpp"

// The input is an argument, and an argument's name. What passes a test must pass it for a plainer reader too.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cordon;
  static const auto policy = policy::load_text({R"([[restrict]]
tools = ["t"]
unless = { to.email_domain = "a.b", url.url_host = "a.b", path.under = "/a", "x.y".one_of = 1 })"});
  const std::string text(reinterpret_cast<const char*>(data), size);
  if (!is_utf8(text)) return 0;
  const auto passes = [&](const std::string& name, const std::string& value) {
    return policy->labels().test_arguments("t", Json::object({{name, value}})).empty();
  };
  const std::string url = "a.b" + text, authority = url.substr(0, url.find_first_of("/?#"));
  const std::string host = authority.substr(0, authority.find(':'));
  if (passes("url", "http://" + url) &&
      ((host != "a.b" && host != "a.b.") || authority.find('@') != url.npos))
    std::abort();
  if (passes("to", text + "@a.b") && text.find_first_of("@,;<> \r\n") != text.npos) std::abort();
  if (passes("path", "/a" + text) &&
      !is_within(std::filesystem::path("/a" + text).lexically_normal().native(), "/a"))
    std::abort();
  if (passes("x.y." + text, "")) std::abort();
  return 0;
}
