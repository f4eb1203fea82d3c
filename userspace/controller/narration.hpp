// An action's result in words for a model, whichever way it reaches that model.
#pragma once

#include <cstddef>
#include <string>

#include "userspace/controller/result.hpp"

namespace cordon::controller {

// What the result itself does not say of its request.
struct ActionFolders {
  bool has_input = false;
  bool output_is_kept = false;  // /output is a host folder
};

// What the model is told beside the result's own members. Any may be empty.
struct Remarks {
  std::string values;  // the text of the notebook results
  std::string advice;  // what to do about a refusal or a missing file
  std::string files;   // what became of those that are not returned
  std::string session;
  std::size_t calls_omitted = 0;
  std::size_t room = 0;  // bytes that are left for more text
};

// What a model reads of a notebook result, which is a MIME bundle: its Markdown, or else its plain text.
std::string displayed_text(const Json& bundle);

// Cuts `result` down to what suits a model's context. `values` is the text of its notebook results.
Remarks abridge(ActionResult& result, std::string values, const ActionFolders& folders);

// Whether the files in /output are still there for the next action.
bool files_last(const ActionResult& result, const ActionFolders& folders);

std::string narrate(const ActionResult& result, const Remarks& remarks);

}  // namespace cordon::controller
