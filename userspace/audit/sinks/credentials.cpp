#include "userspace/audit/sinks/credentials.hpp"

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

std::string read_trimmed(const std::string& path) {
  return boost::trim_copy(std::string(without_byte_order_mark(read_file(path))));
}

}  // namespace

bool is_header_value(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

std::string read_token(const std::string& path) {
  std::string token = read_trimmed(path);
  if (!is_header_value(token) || token.find(' ') != token.npos)
    throw Error(path + " must hold one token of printable ASCII and nothing else");
  return token;
}

std::string read_header_value(const std::string& path) {
  std::string value = read_trimmed(path);
  if (!is_header_value(value)) throw Error(path + " must hold one line of printable ASCII");
  return value;
}

std::string read_credentials(const SinkProxy& proxy) {
  if (proxy.credentials_file.empty()) return "";
  std::string credentials = read_trimmed(proxy.credentials_file);
  if (credentials.find(':') == credentials.npos || printable(credentials) != credentials)
    throw Error(proxy.credentials_file + " must hold one line, USER:PASSWORD");
  return credentials;
}

std::string authority_of(const std::string& host, const std::string& port) {
  return (host.find(':') == host.npos ? host : "[" + host + "]") + ":" + port;
}

}  // namespace cordon::audit
