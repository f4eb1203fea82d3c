// The requests and answers of OTLP's log service, in its two encodings.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cordon::audit {

// One host's records, each as append_otlp or append_otlp_protobuf has made it.
struct OtlpResource {
  std::string_view host;
  std::vector<std::string_view> records;
};

struct OtlpPartialSuccess {
  std::uint64_t rejected = 0;
  std::string message;
};

struct OtlpEncoding {
  const char* content_type;
  std::string (*request)(std::span<const OtlpResource> resources);
  // Empty if the answer has none, or is not OTLP.
  std::optional<OtlpPartialSuccess> (*partial_success)(const std::string& answer);
  std::string_view malformed_request;
};

extern const OtlpEncoding kOtlpJson, kOtlpProtobuf;

// The text in a refusal that came as protobuf.
std::string otlp_status_message(const std::string& answer);

}  // namespace cordon::audit
