#include "userspace/api/mcp/file_shelf.hpp"

#include <algorithm>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kShelfBytes = 64 << 20;
constexpr std::size_t kShelfFiles = 2000;

}  // namespace

bool FileShelf::File::is_text() const { return is_utf8(bytes) && bytes.find('\0') == std::string::npos; }

Json FileShelf::File::contents() const {
  Json json{{"uri", uri}, {"mimeType", media_type}};
  if (is_text())
    json["text"] = bytes;
  else
    json["blob"] = base64_encode(bytes);
  return json;
}

void FileShelf::keep(File file) {
  bytes_ += file.bytes.size();
  files_.push_back(std::move(file));
  for (; bytes_ > kShelfBytes || files_.size() > kShelfFiles; files_.pop_front())
    bytes_ -= files_.front().bytes.size();
}

const FileShelf::File* FileShelf::find(const std::string& uri) const {
  const auto found = std::ranges::find(files_, uri, &File::uri);
  return found == files_.end() ? nullptr : &*found;
}

}  // namespace cordon::mcp
