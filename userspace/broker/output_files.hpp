// Lists what an action left in /output. The guest made that tree, so nothing in it is trusted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace cordon::broker {

struct OutputFile {
  std::string path;  // "/output/...", any bytes
  std::uint64_t size = 0;
  std::string_view media_type;         // static storage
  std::optional<std::string> content;  // raw bytes; absent if not asked for or past the limit
};

struct OutputFiles {
  std::vector<OutputFile> files;  // regular files, sorted by path
  bool truncated = false;         // a limit left out a file, or content that was asked for
};

struct OutputLimits {
  // Content is read for files that fit in this total; 0 reads none. It is read with the controller's rights,
  // so ask for it only from a private /output or a folder of the controller's own user.
  std::uint64_t content_bytes = 0;
  std::size_t files = 1000;
};

// Each file's path, with a stamp that changes when the file is written.
using OutputBaseline = std::unordered_map<std::string, std::string>;

// `folder` is open for reading (not O_PATH) and may be used for both calls. Neither follows a link or throws.

// Call before the action starts, for a folder that may already hold files.
OutputBaseline survey_output(int folder);
// Call once no guest process runs. Files that are as `before` saw them are left out.
OutputFiles collect_output(int folder, const OutputLimits& limits, const OutputBaseline& before = {});

}  // namespace cordon::broker
