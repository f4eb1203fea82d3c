// Any bytes as a cell's message: they are refused, or mean something that survives another trip.
#include <cstdlib>

#include "vmm/channel/messages.hpp"
#include "vmm/channel/wire.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace cordon::vmm;
  if (size == 0) return 0;
  std::vector<cordon::Fd> fds(data[0] % 7);
  for (cordon::Fd& fd : fds) fd = cordon::duplicate(STDERR_FILENO);
  auto message =
      Decoder::decode<CellMessage>({reinterpret_cast<const char*>(data + 1), size - 1}, std::move(fds));
  const Packet again = Encoder::encode(message);
  if (again.bytes.size() != size - 1 || again.fds.size() != data[0] % 7U) std::abort();
  return 0;
} catch (const cordon::Error&) {
  return 0;
}
