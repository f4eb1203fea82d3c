// What the stubs of lazy_openssl.S.in call.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "userspace/controller/result.hpp"

extern "C" void* cordon_bind_openssl(std::atomic<void*>* target, const char* name) noexcept {
  const int callers_errno = errno;
  for (const char* file : {"libcrypto.so.3", "libssl.so.3"}) {
    void* const library = ::dlopen(file, RTLD_NOW);
    if (!library) break;
    if (void* const function = ::dlsym(library, name)) {
      errno = callers_errno;
      return *target = function;
    }
  }
  std::fprintf(stderr, "cordon: cannot load OpenSSL 3: %s\n", ::dlerror());
  ::_exit(cordon::controller::kExitRefused);
}
