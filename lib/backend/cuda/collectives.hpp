#pragma once

#include <nccl.h>

#include <mutex>

#include "backend/cuda/context.hpp"

namespace ds::cuda {

// One for each group that this rank is in.
class Communicators {
 public:
  // Connects all the ranks.
  explicit Communicators(Peers peers);
  ~Communicators();
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;

  void connect(const std::vector<int>& group);
  void add_kernels(KernelTable& table);
  // A collective whose peer has gone never ends, so whoever waits for one must ask. Any thread may.
  void check_health();
  // Freeing memory or a graph waits for the device, and so for such a collective. If there may be one, this keeps
  // `resource` until the collectives have been aborted. Any thread may call it.
  void keep_if_stuck(const std::shared_ptr<void>& resource);

 private:
  bool may_be_stuck() const;

  Peers peers_;
  std::mutex mutex_;  // for changes to what follows
  std::map<std::vector<int>, ncclComm_t> communicators_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace ds::cuda
