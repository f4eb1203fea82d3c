// A template: a warm guest process, saved to a file and cloned for each action.
#pragma once

#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {

// A huge page of guest memory with something in it. The file holds them in order, after its first huge page.
struct TemplateChunk {
  GuestAddress address;
  // A write to a shared huge page splits it, and small pages are slow in a guest. So each clone gets its own
  // copy of the chunks that it is likely to write, and shares the rest.
  bool copied;
};

// A file that a preloaded module keeps open for reading.
struct TemplateDescriptor {
  std::int32_t number = 0;
  std::string path;
  std::int64_t position = 0;
  bool close_on_exec = false;
  CORDON_FIELDS(number, path, position, close_on_exec)
};

// All of a template but its memory's content.
struct TemplateImage {
  AddressSpace::Zones zones;
  std::vector<Region> regions;
  std::vector<TemplateChunk> chunks;
  std::vector<ThreadImage> threads;  // the main one first
  SignalActions actions{};
  std::vector<TemplateDescriptor> descriptors;
  ProgramIdentity program;
  std::vector<Root> roots;
  CORDON_FIELDS(zones, regions, chunks, threads, actions, descriptors, program, roots)
};

// Saves the calling process to Start::template_file, and ends it. Returns only with an errno.
Outcome save_template(Thread& thread);

// In the spawner: checks the file, and loads all that its cells will share. Throws Error.
TemplateImage load_template(const Fd& file);

// In a new cell: takes the process's state from the template, and its own copy of the memory that it will
// write.
void clone_template(Process& process, const TemplateImage& image, const Fd& file);

}  // namespace cordon::vmm
