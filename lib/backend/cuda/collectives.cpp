#include "backend/cuda/collectives.hpp"

#include <cstdlib>
#include <numeric>
#include <thread>

#include "base/error.hpp"

namespace ds::cuda {
namespace {

ncclDataType_t type_of(const Array& array) {
  switch (array.dtype) {
    case DType::f32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::f16: return ncclFloat16;
    case DType::f64: return ncclFloat64;
    case DType::i32: return ncclInt32;
    default: return ncclUint8;
  }
}

void check_nccl(ncclResult_t status, ncclComm_t communicator = nullptr) {
  if (status == ncclSuccess) return;
  fail("{}NCCL error: {}. {}", status == ncclRemoteError ? "the connection to another rank was lost: " : "",
       ncclGetErrorString(status), ncclGetLastError(communicator));
}

ncclResult_t status_of(ncclComm_t communicator) {
  ncclResult_t status = ncclSuccess;
  if (const ncclResult_t asked = ncclCommGetAsyncError(communicator, &status); asked != ncclSuccess) return asked;
  return status == ncclInProgress ? ncclSuccess : status;
}

struct Arguments {
  Array x, y;
  int peer;
  ncclComm_t ranks;
  cudaStream_t stream;
};

ncclResult_t exchange(const Arguments& a) {
  check_nccl(ncclGroupStart());
  if (a.x) check_nccl(ncclSend(a.x.data, a.x.count(), type_of(a.x), a.peer, a.ranks, a.stream), a.ranks);
  if (a.y) check_nccl(ncclRecv(a.y.data, a.y.count(), type_of(a.y), a.peer, a.ranks, a.stream), a.ranks);
  return ncclGroupEnd();
}

}  // namespace

Communicators::Communicators(Peers peers) : peers_(std::move(peers)) {
  // Or two groups' collectives, on different streams, could start in different orders on two ranks, and deadlock.
  ::setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  std::vector<int> everyone(peers_.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  connect(everyone);
}

// An orderly end would wait with the peers, and so would aborting one communicator while another's kernel runs. The
// map's order is the same on all ranks.
Communicators::~Communicators() {
  // NCCL's end waits until the graphs that use it are freed, which waits until an abort has stopped their kernels.
  int device = 0;
  cudaGetDevice(&device);
  const std::jthread freeing([&] {
    cudaSetDevice(device);
    kept_.clear();
  });
  const bool aborts = may_be_stuck(), together = aborts && communicators_.size() > 1;
  if (together) ncclGroupStart();
  for (const auto& entry : communicators_) aborts ? ncclCommAbort(entry.second) : ncclCommDestroy(entry.second);
  if (together) ncclGroupEnd();
}

// While an error of any kind unwinds, peers may be gone or waiting.
bool Communicators::may_be_stuck() const {
  return std::uncaught_exceptions() > 0 ||
         std::ranges::any_of(communicators_, [](const auto& entry) { return status_of(entry.second) != ncclSuccess; });
}

void Communicators::keep_if_stuck(const std::shared_ptr<void>& resource) {
  const std::lock_guard lock(mutex_);
  if (may_be_stuck()) kept_.push_back(resource);
}

void Communicators::connect(const std::vector<int>& group) {
  const bool is_new = group.size() > 1 && !communicators_.contains(group), leads = is_new && group[0] == peers_.rank;
  if (int version = 0; is_new && !communicators_.empty() && ncclGetVersion(&version) == ncclSuccess &&
                       version < NCCL_VERSION(2, 26, 0)) {
    fail("tensor and pipeline parallelism need NCCL 2.26 or later, which keeps several groups in order; this is 2.{}",
         version / 100 % 100);
  }
  ncclUniqueId id{};
  if (leads) check_nccl(ncclGetUniqueId(&id));
  const std::string of_leader = peers_.all_gather(std::string(id.internal, leads ? sizeof id : 0))[group[0]];
  if (!is_new) return;
  of_leader.copy(id.internal, sizeof id);
  const auto index = static_cast<int>(std::ranges::find(group, peers_.rank) - group.begin());
  ncclComm_t communicator = nullptr;
  check_nccl(ncclCommInitRank(&communicator, static_cast<int>(group.size()), id, index));
  const std::lock_guard lock(mutex_);
  communicators_[group] = communicator;
}

void Communicators::check_health() {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : communicators_) check_nccl(status_of(entry.second), entry.second);
}

void Communicators::add_kernels(KernelTable& table) {
  const auto factory = [this](ncclResult_t (*collective)(const Arguments&)) {
    return [this, collective](const Call& call) {
      const Arguments arguments{call["x"], call["y"], static_cast<int>(call.integer("peer")),
                                communicators_.at(*call.instruction.group), stream_of(call)};
      return [=] { check_nccl(collective(arguments), arguments.ranks); };
    };
  };
  table["all_reduce"] = factory([](const Arguments& a) {
    return ncclAllReduce(a.x.data, a.y.data, a.x.count(), type_of(a.x), ncclSum, a.ranks, a.stream);
  });
  table["reduce_scatter"] = factory([](const Arguments& a) {
    return ncclReduceScatter(a.x.data, a.y.data, a.y.count(), type_of(a.x), ncclSum, a.ranks, a.stream);
  });
  table["all_gather"] = factory([](const Arguments& a) {
    return ncclAllGather(a.x.data, a.y.data, a.x.count(), type_of(a.x), a.ranks, a.stream);
  });
  table["exchange"] = factory(exchange);
}

}  // namespace ds::cuda
