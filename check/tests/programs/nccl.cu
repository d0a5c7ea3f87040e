// NCCL among the devices of one process, or between two processes of which the second may be `killed`, or
// make a `mismatched` call. The declarations spare the tests NCCL's header.
#include "require.h"

#include <csignal>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

struct Id { char bytes[128]; };
using Comm = void *;
constexpr int INT32 = 2, SUM = 0, REMOTE_ERROR = 6;

extern "C" {
int ncclGetUniqueId(Id *), ncclGroupStart(), ncclGroupEnd();
int ncclCommInitAll(Comm *, int, const int *), ncclCommInitRank(Comm *, int, Id, int);
int ncclCommDestroy(Comm), ncclCommAbort(Comm), ncclCommGetAsyncError(Comm, int *);
int ncclAllReduce(const void *, void *, size_t, int, int, Comm, cudaStream_t);
int ncclReduce(const void *, void *, size_t, int, int, int, Comm, cudaStream_t);
int ncclSend(const void *, size_t, int, int, Comm, cudaStream_t), ncclRecv(void *, size_t, int, int, Comm, cudaStream_t);
}

int *holding(int value) {
  int *memory, values[2] = {value, value};
  cudaMalloc(&memory, sizeof values);
  cudaMemcpy(memory, values, sizeof values, cudaMemcpyDefault);
  return memory;
}

int take(int *memory, int index) {
  int value;
  cudaMemcpy(&value, memory + index, 4, cudaMemcpyDefault);
  cudaFree(memory);
  return value;
}

// Sums the ranks' numbers on the last, and passes each rank's first number on around a ring.
void in_one_process() {
  constexpr int RANKS = 3;
  Comm comms[RANKS];
  int *numbers[RANKS];
  REQUIRE(ncclCommInitAll(comms, RANKS, nullptr) == 0);
  ncclGroupStart();
  for (int rank = 0; rank < RANKS; rank++) {
    cudaSetDevice(rank);
    numbers[rank] = holding(1 << rank);
    ncclReduce(numbers[rank], numbers[rank], 1, INT32, SUM, RANKS - 1, comms[rank], nullptr);
  }
  ncclGroupEnd();
  ncclGroupStart();
  for (int rank = 0; rank < RANKS; rank++) {
    ncclRecv(numbers[rank] + 1, 1, INT32, (rank + RANKS - 1) % RANKS, comms[rank], nullptr);
    ncclSend(numbers[rank], 1, INT32, (rank + 1) % RANKS, comms[rank], nullptr);
  }
  REQUIRE(ncclGroupEnd() == 0);
  for (int rank = 0; rank < RANKS; rank++) {
    cudaSetDevice(rank);
    printf("%d ", take(numbers[rank], 1));
    ncclCommDestroy(comms[rank]);
  }
}

void in_two_processes(std::string mishap) {
  Id id;
  Comm comm;
  ncclGetUniqueId(&id);
  int rank = fork() == 0, error = 0;
  int *number = holding(1 + rank);
  REQUIRE(ncclCommInitRank(&comm, 2, id, rank) == 0);
  if (rank == 1 && mishap == "killed") raise(SIGKILL);
  REQUIRE(ncclAllReduce(number, number, rank == 1 && mishap == "mismatched" ? 1 : 2, INT32, SUM, comm, nullptr) == 0);
  while (cudaStreamQuery(nullptr) == cudaErrorNotReady && error == 0) ncclCommGetAsyncError(comm, &error);
  error ? ncclCommAbort(comm) : ncclCommDestroy(comm);
  int sum = take(number, 1);
  if (rank == 0) wait(nullptr), error == REMOTE_ERROR ? printf("the peer has gone") : printf("%d", sum);
}

int main(int count, char **arguments) { count > 1 ? in_two_processes(arguments[1]) : in_one_process(); }
