#pragma once

#include <functional>
#include <memory>

#include "userspace/controller/job.hpp"

namespace cordon::controller {

// Everything that a template's content follows from, apart from the files that it reads.
std::string template_key(const Pool::Recipe& recipe);

// The job that warms up an interpreter, under the policy of the actions that will be cloned from it.
class TemplateBuild final : public Job {
 public:
  // Called in a later turn of the loop. It may destroy the build.
  using Done = std::function<void(Expected<std::shared_ptr<const Template>>)>;

  // Throws Error.
  TemplateBuild(Services& services, const Pool::Recipe& recipe, Done done);

 private:
  void on_start(LiveCell& cell) override;
  void on_message(vmm::CellMessage message) override;
  void on_output(Stream stream, std::string_view bytes) override;
  void on_end() override;
  std::shared_ptr<const Template> log_and_seal();
  std::string explain_failure() const;
  const std::string& interpreter() const { return warm_up_.program.argv.at(0); }

  WarmUp warm_up_;
  Done done_;
  std::shared_ptr<Template> template_;
  bool saved_ = false;
  std::string output_tail_;
  std::shared_ptr<Pool> empty_cells_;
  std::shared_ptr<const Confinement> confinement_;
  std::unique_ptr<egress::NetworkAccess> names_;  // it may look up users, but gets no connection
  Alarm report_;
};

}  // namespace cordon::controller
