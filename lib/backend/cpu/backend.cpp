#include <omp.h>

#include <chrono>
#include <cstring>

#include "backend/cpu/collectives.hpp"
#include "backend/cpu/host.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/host_resources.hpp"
#include "base/error.hpp"

namespace ds::cpu {
namespace {

class Moment : public Marker {
 public:
  void wait() const override {}
  double seconds_since(const Marker& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const Moment&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

// All streams run in program order on the calling thread.
class Sequence : public Executable {
 public:
  explicit Sequence(std::vector<Kernel> kernels) : kernels_(std::move(kernels)) {}

  void run() override {
    for (const Kernel& kernel : kernels_) kernel();
  }

  std::vector<Interval> run_timed() override {
    std::vector<Interval> intervals;
    const Moment origin;
    for (const Kernel& kernel : kernels_) {
      const Moment start;
      kernel();
      intervals.push_back({start.seconds_since(origin), Moment().seconds_since(start)});
    }
    return intervals;
  }

 private:
  std::vector<Kernel> kernels_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const Peers& peers)
      : sharing_memory_(peers.sharing_memory), host_(peers), kernels_(host_.kernels()) {
    host_.use_cores();
    for (const auto add : {add_attention_kernels, add_embedding_kernels, add_image_kernels, add_linear_kernels,
                           add_loss_kernels, add_norm_kernels, add_portable_kernels, add_quantize_kernels}) {
      add(kernels_);
    }
    kernels_["transfer"] = [](const Call& call) {
      return [x = call["x"], y = call["y"]] { std::memcpy(y.data, x.data, x.count() * size_of(x.dtype)); };
    };
    if (peers.size > 1) collectives_.emplace(peers).add_kernels(kernels_);
  }

  std::string description() const override {
    return fmt::format("CPU ({} thread{})", omp_get_max_threads(), omp_get_max_threads() == 1 ? "" : "s");
  }
  std::int64_t free_memory() const override { return available_host_memory() / sharing_memory_; }

  std::optional<double> peak_flops(DType) const override {
    constexpr std::int64_t side = 1152;
    std::vector<float> a(side * side, 1), c(side * side);
    double best = 0;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Moment start;
      gemm(side, side, side, 1, {a.data(), side}, {a.data(), side}, 0, c.data(), side);
      best = std::max(best, 2.0 * side * side * side / Moment().seconds_since(start));
    }
    return best;
  }

  Memory allocate(std::int64_t bytes) override { return allocate_pages(bytes); }
  Memory allocate_staging(std::int64_t bytes) override { return allocate(bytes); }
  Memory allocate_on_disk(const std::string& folder, std::int64_t bytes) override {
    return host_.allocate_on_disk(folder, bytes);
  }
  void connect(const std::vector<int>& group) override {
    if (collectives_) collectives_->connect(group);
  }
  void copy(void* to, const void* from, std::int64_t bytes) override { std::memcpy(to, from, bytes); }
  MarkerPtr mark() override { return std::make_shared<Moment>(); }

  std::shared_ptr<Executable> prepare(const Program& program, const MemoryPlan&, const Addresses& addresses,
                                      const PrepareOptions& options) override {
    std::vector<Kernel> kernels;
    kernels.reserve(program.instructions.size());
    for (const Instruction& instruction : program.instructions) {
      kernels.push_back(make_kernel({instruction, addresses}, kernels_, *options.custom_kernels, "the CPU"));
    }
    return std::make_shared<Sequence>(std::move(kernels));
  }

 private:
  int sharing_memory_;
  Host host_;
  KernelTable kernels_;
  std::optional<Collectives> collectives_;
};

}  // namespace
}  // namespace ds::cpu

ds::Backend* ds_open_backend(const ds::Peers& peers) { return new ds::cpu::CpuBackend(peers); }
