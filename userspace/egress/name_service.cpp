#include "userspace/egress/name_service.hpp"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <span>
#include <vector>

#include "userspace/egress/big_endian.hpp"

namespace cordon::egress {
namespace {

constexpr unsigned kIsResponse = 0x8000, kOpcodeBits = 0x7800, kIsAuthoritative = 0x400,
                   kWantsRecursion = 0x100, kOffersRecursion = 0x80;
// Stands for the name that follows the header.
constexpr unsigned kQuestionsName = NS_CMPRSFLGS << 8 | NS_HFIXEDSZ;

using DnsLabels = std::span<const std::string_view>;

struct DnsQuestion {
  std::string_view bytes;
  std::vector<std::string_view> labels;
  unsigned type = 0;
  bool is_about_internet = false;
};

struct DnsAnswer {
  ns_rcode code = ns_r_noerror;
  ns_type type = ns_t_invalid;  // of its one record, if it has `data`
  std::string data{};
};

std::string dns_words(std::initializer_list<std::size_t> words) {
  std::string bytes;
  for (const std::size_t word : words) bytes += big_endian(word, 2);
  return bytes;
}

// The first name of a message has nothing to point back to, so it is never compressed.
std::optional<DnsQuestion> read_question(std::string_view body) {
  DnsQuestion question;
  std::size_t at = 0;
  while (at < body.size() && body[at] != 0) {
    const std::size_t size = static_cast<unsigned char>(body[at]);
    if (size > NS_MAXLABEL || at + 1 + size >= NS_MAXCDNAME) return {};
    question.labels.push_back(body.substr(at + 1, size));
    at += 1 + size;
  }
  if (at + 1 + NS_QFIXEDSZ > body.size()) return {};
  question.bytes = body.substr(0, at + 1 + NS_QFIXEDSZ);
  question.type = read_big_endian(body.substr(at + 1, 2));
  question.is_about_internet = read_big_endian(body.substr(at + 3, 2)) == ns_c_in;
  return question;
}

std::string dotted_name(DnsLabels labels) {
  std::string text;
  for (const std::string_view label : labels) {
    if (!text.empty()) text += '.';
    for (const unsigned char byte : label) {
      const bool is_plain = byte > ' ' && byte <= '~' && byte != '.' && byte != '\\';
      text += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:03}", unsigned{byte});
    }
  }
  return text;
}

// `name` is a valid host name.
std::string encoded_name(std::string_view name) {
  std::string bytes;
  for (std::size_t at = 0, end = 0; at < name.size(); at = end + 1) {
    end = std::min(name.find('.', at), name.size());
    bytes.append(1, static_cast<char>(end - at)).append(name.substr(at, end - at));
  }
  return bytes + '\0';
}

bool is_in_zone(DnsLabels labels, const char* zone) {
  return labels.size() >= 2 && ::strcasecmp(dotted_name(labels.last(2)).c_str(), zone) == 0;
}

// `digits` are the labels before in-addr.arpa.
DnsAnswer answer_about_address(DnsLabels digits, const Directory& directory) {
  in_addr reversed{};
  if (::inet_pton(AF_INET, dotted_name(digits).c_str(), &reversed) != 1) return {ns_r_nxdomain};
  const auto name = directory.name_of(__builtin_bswap32(ntohl(reversed.s_addr)));
  return name ? DnsAnswer{ns_r_noerror, ns_t_ptr, encoded_name(*name)} : DnsAnswer{ns_r_nxdomain};
}

DnsAnswer answer_question(const DnsQuestion& question, const Directory& directory) {
  DnsLabels labels = question.labels;
  if (question.type == ns_t_ptr && question.is_about_internet) {
    if (is_in_zone(labels, "in-addr.arpa"))
      return answer_about_address(labels.first(labels.size() - 2), directory);
    if (is_in_zone(labels, "ip6.arpa")) return {ns_r_nxdomain};
  }
  // Clients look for a host's services and settings under names such as _grpc_config.HOST, and do without.
  const bool wants_address = question.type == ns_t_a || question.type == ns_t_any;
  while (!wants_address && question.type != ns_t_aaaa && labels.size() > 1 && labels[0].starts_with('_'))
    labels = labels.subspan(1);
  if (labels.empty()) return {};
  // Whatever the type, so that no question about a refused name goes unreported.
  const auto address = directory.address_of(dotted_name(labels));
  if (!address) return {ns_r_nxdomain};
  if (!wants_address || !question.is_about_internet) return {};
  return {ns_r_noerror, ns_t_a, big_endian(*address, 4)};
}

}  // namespace

std::optional<std::string> answer_name_query(std::string_view query, const Directory& directory) {
  if (query.size() < NS_HFIXEDSZ) return {};
  const unsigned id = read_big_endian(query.substr(0, 2)), flags = read_big_endian(query.substr(2, 2)),
                 questions = read_big_endian(query.substr(4, 2));
  if (flags & kIsResponse) return {};

  // Records after the question, such as EDNS's, are ignored.
  const auto question = questions == 1 ? read_question(query.substr(NS_HFIXEDSZ)) : std::nullopt;
  const DnsAnswer answer = flags & kOpcodeBits ? DnsAnswer{ns_r_notimpl}
                           : question          ? answer_question(*question, directory)
                                               : DnsAnswer{ns_r_formerr};
  const unsigned reply_flags = kIsResponse | kIsAuthoritative | kOffersRecursion | answer.code |
                               (flags & (kOpcodeBits | kWantsRecursion));
  std::string reply = dns_words({id, reply_flags, question.has_value(), !answer.data.empty(), 0, 0});
  if (question) reply += question->bytes;
  if (answer.data.empty()) return reply;
  // It lives for 0 seconds, so that no cache hides a later action's look-up.
  return reply + dns_words({kQuestionsName, answer.type, ns_c_in, 0, 0, answer.data.size()}) + answer.data;
}

}  // namespace cordon::egress
