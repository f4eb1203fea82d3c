#include "userspace/api/mcp/tool_result.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/percent.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

// This keeps a response under the 10 MiB that the official clients take.
constexpr std::size_t kAttachedBytes = 4 << 20;
constexpr std::size_t kListedImages = 100;
constexpr std::size_t kEmbeddedFileBytes = 4 << 10;

Json text_block(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

std::string file_uri(const std::string& action_id, std::string_view path) {
  return "cordon://" + action_id + percent_encode_path(path);
}

// A model's API fails the whole conversation on an image that is not what it claims.
bool is_viewable(std::string_view media_type, std::string_view bytes) {
  return (media_type == "image/png" && bytes.starts_with("\x89PNG\r\n\x1a\n")) ||
         (media_type == "image/jpeg" && bytes.starts_with("\xFF\xD8\xFF")) ||
         (media_type == "image/gif" && bytes.starts_with("GIF8")) ||
         (media_type == "image/webp" && bytes.starts_with("RIFF"));
}

// What follows the text, or is linked from it.
class Attachments {
 public:
  // False if there is no room. A figure that was both saved and shown is attached once.
  bool add(const std::string& path, const std::string& media_type, std::string bytes) {
    const bool is_image = is_viewable(media_type, bytes);
    const auto same =
        is_image && !path.empty() ? std::ranges::find(images, bytes, &Image::bytes) : images.end();
    if (same != images.end() && same->path.empty()) {
      same->path = path;
      return true;
    }
    if (bytes.size() > room_) return false;
    room_ -= bytes.size();
    if (is_image)
      images.push_back({path, media_type, std::move(bytes)});
    else
      others[path] = std::move(bytes);
    return true;
  }

  struct Image {
    std::string path;  // empty if it was only displayed
    std::string media_type;
    std::string bytes;
  };
  std::vector<Image> images;
  std::map<std::string, std::string> others;  // by path

 private:
  std::size_t room_ = kAttachedBytes;
};

// False if the bundle has an image for which there is no room.
bool attach_image(const Json& bundle, Attachments& attachments) {
  for (const std::string media_type : {"image/png", "image/jpeg", "image/gif", "image/webp"}) {
    std::string encoded = text_member(bundle, media_type);
    std::erase(encoded, '\n');
    try {
      if (const std::string bytes = base64_decode(encoded); is_viewable(media_type, bytes))
        return attachments.add("", media_type, bytes);
    } catch (const Error&) {  // not an image after all, and the bundle has its text
    }
  }
  return true;
}

// Takes the bundles out of the result. A model reads Markdown or plain text, and sees images.
std::string take_values(controller::ActionResult& result, Attachments& attachments) {
  std::string values;
  for (const std::string& text : std::exchange(result.results, {}).value_or(std::vector<std::string>())) {
    const Json bundle = parse_json(text, "a result", kTrustedJson);
    values += controller::displayed_text(bundle);
    if (!attach_image(bundle, attachments)) values += "[its image is left out: one call may return 4 MiB]\n";
  }
  return values;
}

// Takes the content out of the result's files.
void attach_files(controller::ActionResult& result, Attachments& attachments) {
  for (controller::ResultFile& file : result.files) {
    std::optional<std::string> bytes = std::exchange(file.content, {});
    result.files_truncated |= bytes && !attachments.add(file.path, file.media_type, *std::move(bytes));
  }
}

// A short text comes whole. Anything else is a link, which costs the model nothing until it is read.
Json file_block(const FileShelf::File& file, const std::string& path, std::size_t& room, Json& listed) {
  listed["uri"] = file.uri;
  if (file.bytes.size() <= kEmbeddedFileBytes && file.is_text()) {
    if (const std::size_t size = dump_json(file.bytes).size(); size <= room) {
      room -= size;
      listed["text"] = file.bytes;
      return {{"type", "resource"}, {"resource", file.contents()}};
    }
  }
  return {{"type", "resource_link"},
          {"uri", file.uri},
          {"name", printable(path.substr(path.rfind('/') + 1))},
          {"mimeType", file.media_type},
          {"size", file.bytes.size()}};
}

Json structured_result(const controller::ActionResult& result, const controller::Remarks& remarks) {
  Json structured = result;
  for (const char* unread : {"stdout_base64", "stderr_base64", "policy_sha256", "enforcers"})
    structured.erase(unread);
  if (!remarks.values.empty()) structured["displayed"] = remarks.values;
  if (remarks.calls_omitted != 0) structured["tool_calls_omitted"] = remarks.calls_omitted;
  if (!remarks.advice.empty()) structured["advice"] = remarks.advice;
  if (!remarks.files.empty()) structured["files_note"] = remarks.files;
  if (!remarks.session.empty()) structured["session"]["note"] = remarks.session;
  return structured;
}

}  // namespace

Json tool_result(controller::ActionResult result, const controller::ActionFolders& folders, FileShelf& shelf,
                 HostTraits host) {
  Attachments attachments;
  std::string values = take_values(result, attachments);
  attach_files(result, attachments);
  controller::Remarks remarks = controller::abridge(result, std::move(values), folders);
  Json structured = structured_result(result, remarks);
  Json content = Json::array({text_block(controller::narrate(result, remarks))});
  for (std::size_t number = 0; Attachments::Image & image : attachments.images) {
    content.push_back(
        {{"type", "image"}, {"data", base64_encode(image.bytes)}, {"mimeType", image.media_type}});
    const std::string uri =
        file_uri(result.action_id, image.path.empty() ? fmt::format("/displayed/{}", ++number) : image.path);
    const auto listed = std::ranges::find(result.files, image.path, &controller::ResultFile::path);
    if (listed != result.files.end())
      structured["files"][listed - result.files.begin()]["uri"] = uri;
    else if (structured["images"].size() < kListedImages)
      structured["images"].push_back({{"uri", uri}, {"media_type", image.media_type}});
    shelf.keep({uri, std::move(image.media_type), std::move(image.bytes)});
  }
  for (std::size_t i = 0; i < result.files.size(); ++i) {
    const controller::ResultFile& listed = result.files[i];
    auto bytes = attachments.others.extract(listed.path);
    if (!bytes) continue;
    FileShelf::File file{file_uri(result.action_id, listed.path), listed.media_type,
                         std::move(bytes.mapped())};
    Json block = file_block(file, listed.path, remarks.room, structured["files"][i]);
    const bool is_foreign = block["type"] == "resource_link" && !host.takes_links;
    content.push_back(is_foreign ? text_block("resources/read serves " + file.uri) : std::move(block));
    shelf.keep(std::move(file));
  }
  const bool failed = result.status != controller::Status::kOk ||
                      (result.files_truncated && !controller::files_last(result, folders));
  Json answer{{"content", std::move(content)}, {"isError", failed}};
  if (attachments.images.empty() || !host.drops_images) answer["structuredContent"] = std::move(structured);
  return answer;
}

Json tool_failure(const std::string& message) {
  return {{"content", Json::array({text_block(message)})}, {"isError", true}};
}

}  // namespace cordon::mcp
