/* The guest's commands call_tool and list_tools, by the name that they are run under.
 * userspace/broker/tool_access.cpp has the wire format. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "vmm/guest/abi.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: call_tool [--result] NAME [JSON]   call a tool, and print its value as JSON\n"
    "       list_tools [WORD...]               print the matching tools as a JSON array, one to a line\n"
    "JSON is an object of arguments, or - to read it from stdin. --result prints all of an MCP result.\n"
    "The exit code is 1 if the tool failed, and 77 if the call was refused.\n";

static bool is(const char* word, const char* name) { return word && strcmp(word, name) == 0; }

static void copy_input(FILE* request) {
  char bytes[BUFSIZ];
  for (size_t size; (size = fread(bytes, 1, sizeof bytes, stdin)) > 0;) fwrite(bytes, 1, size, request);
  if (ferror(stdin)) err(EXIT_FAILURE, "cannot read the arguments");
}

static void write_call(FILE* request, char** words) {
  const bool whole = is(*words, "--result");
  words += whole;
  if (!words[0] || words[0][0] == '-' || strchr(words[0], '\n') || (words[1] && words[2])) {
    fputs(usage, stderr);
    exit(EXIT_USAGE);
  }
  fprintf(request, "%s\n0\n%s\n", whole ? "whole" : "call", words[0]);
  if (is(words[1], "-")) {
    copy_input(request);
  } else {
    fputs(words[1] ? words[1] : "{}", request);
  }
}

static void write_query(FILE* request, char** words) {
  fputs("list-shell\n", request);
  for (; *words; ++words) fprintf(request, "%s ", *words);
}

static int ask(const char* request, size_t request_size) {
  /* With no room for the reply, this returns its size. */
  const long size = cordon_syscall(CORDON_CALL_REQUEST, 0, 0, (long)request, (long)request_size);
  if (size <= 0) errx(EXIT_FAILURE, "cannot reach the tool broker: %s", strerror((int)-size));
  char* reply = malloc(size);
  if (!reply || cordon_syscall(CORDON_CALL_FETCH_REPLY, (long)reply, size, 0, 0) != size)
    errx(EXIT_FAILURE, "there is no memory for a reply of %ld bytes", size);
  if (reply[0] != 'V') errx(reply[0] == 'D' ? EX_NOPERM : EXIT_FAILURE, "%.*s", (int)size - 1, reply + 1);
  fwrite(reply + 1, 1, size - 1, stdout);
  putchar('\n');
  if (fflush(stdout) != 0 || ferror(stdout)) err(EXIT_FAILURE, "cannot print the value");
  free(reply);
  return EXIT_SUCCESS;
}

int main(int count, char** words) {
  if (count == 0) return EXIT_USAGE;
  if (is(words[1], "--help") || is(words[1], "-h")) return fputs(usage, stdout) < 0;
  char* request = NULL;
  size_t size = 0;
  FILE* writer = open_memstream(&request, &size);
  if (writer) (is(basename(words[0]), "list_tools") ? write_query : write_call)(writer, words + 1);
  if (!writer || ferror(writer) || fclose(writer) != 0) err(EXIT_FAILURE, "cannot hold the request");
  return ask(request, size);
}
