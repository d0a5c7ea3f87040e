// Runs each group in a child process, in order of name.
// Arguments choose groups. Build with `nvcc -arch=sm_80 *.cu -lcuda`.
// gpu.txt is its output on an H200, with driver 580 and CUDA 13.0.
#include "behaviours.h"

#include <algorithm>
#include <map>
#include <sys/wait.h>
#include <unistd.h>

__global__ void append(int *number, int digit) { *number = *number * 10 + digit; }
__global__ void nothing() {}

namespace {

constexpr unsigned SECONDS_FOR_A_GROUP = 25;

struct Child {
  void (*run)();
  FILE *output;
  pid_t id;
  int status;
};

std::map<std::string, Child> &groups() {
  static std::map<std::string, Child> all;
  return all;
}

FILE *output;
std::string prefix;

// The parent makes no CUDA call, as a context does not survive a fork.
void start(const std::string &name, Child &child) {
  child.output = tmpfile();
  if (!child.output || (child.id = fork()) < 0) {
    perror("starting a group");
    exit(1);
  }
  if (child.id > 0) return;
  alarm(SECONDS_FOR_A_GROUP);
  output = child.output;
  prefix = name;
  child.run();
  _exit(0);
}

} // namespace

Group::Group(const char *name, void (*run)()) { groups()[name] = {run}; }

void show(const std::string &name, std::initializer_list<Value> values) {
  std::string line = prefix + "/" + name + ":";
  for (const Value &value : values) line += " " + value.text;
  fprintf(output, "%s\n", line.c_str());
  fflush(output);
}

int main(int count, char **arguments) {
  // Loading a kernel at its first launch, or two streams sharing a hardware queue, would add waits.
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  std::vector<std::string> chosen(arguments + 1, arguments + count);
  for (const std::string &name : chosen)
    if (!groups().count(name)) return fprintf(stderr, "no group is named %s\n", name.c_str()), 2;
  for (auto &[name, child] : groups()) {
    if (!chosen.empty() && !std::count(chosen.begin(), chosen.end(), name)) continue;
    start(name, child);
    waitpid(child.id, &child.status, 0);
    rewind(child.output);
    for (int byte; (byte = fgetc(child.output)) != EOF;) putchar(byte);
    if (child.status) printf("%s: ended early with wait status %d\n", name.c_str(), child.status);
    fflush(stdout);
  }
}
