#pragma once

#include <stdbool.h>

#include "vmm/guest/abi.h"

/* Whether the call has a prepared answer, which then replaces call->rax. */
bool take_answer(volatile struct cordon_answers* answers, volatile struct cordon_stub_registers* call)
    __attribute__((visibility("hidden")));
