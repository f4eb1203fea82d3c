#pragma once

#include "userspace/broker/output_files.hpp"
#include "userspace/controller/caller.hpp"

namespace cordon::controller {

// The folder behind an action's /output, which is read with its caller's rights. Any one thread may use it.
class OutputFolder {
 public:
  enum class Kind { kPrivate, kHost };
  enum class Size { kEmpty, kSmall, kLarge };

  OutputFolder(Caller caller, Fd folder, Kind kind)
      : caller_(std::move(caller)), folder_(std::move(folder)), kind_(kind) {}

  bool is_private() const { return kind_ == Kind::kPrivate; }
  // From one system call. kEmpty is certain, and kLarge is whatever may take long to walk.
  Size size() const;
  // Notes the files that are there before the action. Throws Error.
  void survey();
  // The files that are new or changed since. Throws Error.
  broker::OutputFiles collect(const broker::OutputLimits& limits) const;
  // Closes the folder, and frees what the survey noted.
  void release();

 private:
  Caller caller_;
  Fd folder_;
  Kind kind_;
  broker::OutputBaseline before_;
};

// Where this user's commands keep the files of a private /output, or empty if the user has no home. They may
// hold labelled data, so no action may reach it.
std::string kept_output_folder();

}  // namespace cordon::controller
