#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "userspace/common/json.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::api {

// Writes the pieces of one action's streamed output. New labels travel with the next piece, since a client
// that then cancels, or loses its controller, has read that output and gets no result.
class OutputJson {
 public:
  void note_labels(const std::vector<HeldLabel>& labels) { labels_ = dump_json(labels); }

  // Completes `object`.
  std::string piece(ObjectText object, controller::Stream stream, std::string_view bytes) {
    object.add("stream", stream == controller::Stream::kOut ? "stdout" : "stderr");
    object.add_text("label_sources", std::exchange(labels_, {}));
    return object.add("base64", base64_encode(bytes)).finish();
  }

 private:
  std::string labels_;
};

}  // namespace cordon::api
