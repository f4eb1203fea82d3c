// <linux/kvm.h>, made safe for C++. Linux 6.1 puts an empty struct before each flexible array. In C++ that
// takes up room, which moves the array and changes the ioctl numbers.
#pragma once

#include <linux/stddef.h>
#undef __DECLARE_FLEX_ARRAY
#define __DECLARE_FLEX_ARRAY(type, name) type name[0]

#include <linux/kvm.h>

static_assert(sizeof(kvm_cpuid2) == 8 && sizeof(kvm_msrs) == 8);
