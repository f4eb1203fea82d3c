// Takes the place of the cell's two enforcing files in a test-only build, to show that the suite can fail.
#include "vmm/jail/landlock.hpp"
#include "vmm/linux/access/guard.hpp"

namespace cordon::vmm {

Outcome attempt(const Decision&, const std::function<Outcome()>& call) { return call(); }

void Landlock::prepare(int, const std::vector<Root>&) {}
void Landlock::complete(int, const std::vector<Root>&) {}
void Landlock::bind_thread() const {}
bool Landlock::is_stale() const { return false; }

}  // namespace cordon::vmm
