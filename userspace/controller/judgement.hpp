#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "userspace/controller/host_call.hpp"
#include "userspace/controller/host_files.hpp"
#include "userspace/controller/job.hpp"
#include "userspace/controller/plan.hpp"

namespace cordon::controller {

// The job of judging a HostCall. It is logged as an action, and shares the labels of its conversation.
class Judgement final : public Job, public std::enable_shared_from_this<Judgement> {
 public:
  using Done = std::function<void(Expected<HostVerdict>)>;

  // `done` is called once, after the last record, and never from inside a method.
  Judgement(Services& services, Origin origin, HostCall call, Done done);

  // `of_profile` lacks the request's ceilings. `of_session` is null unless the call's session is running.
  void judge(const Plan& plan, std::shared_ptr<const policy::Policy> of_profile,
             std::shared_ptr<CellLabels> of_session);
  void refuse(const std::string& why);

  const Origin& origin() const { return origin_; }
  const ActionRequest& request() const { return call_.request; }

 private:
  void on_start(LiveCell&) override {}
  void on_message(vmm::CellMessage) override {}
  void on_output(Stream, std::string_view) override {}
  void on_end() override {}

  void decide(const std::vector<FileFinding>& files);
  void judge_file(const FileFinding& file);
  void judge_fetch(const std::string& url);
  void judge_tool(const HostUse& use);
  // Applies the restrictions to what the other rules allow, and gives its labels. False if it is denied.
  bool restrict(const Violation& use, cordon_operation operation, cordon_marks marks);
  void note_trial(Violation use, std::string rule);
  void deny(Violation use);
  bool is_denied() const { return verdict_.decision == HostVerdict::Decision::kDeny; }
  const policy::Compiled& compiled() const { return *confinement_->compiled; }
  void finish();
  void answer(Expected<HostVerdict> outcome);

  Origin origin_;
  HostCall call_;
  Done done_;
  std::shared_ptr<const Confinement> confinement_;
  HostVerdict verdict_;
  std::uint64_t tool_calls_ = 0;
  Clock::time_point received_ = Clock::now();
};

}  // namespace cordon::controller
