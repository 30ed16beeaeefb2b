#include <cstring>
#include <thread>

#include "backend/cuda/collectives.hpp"
#include "backend/cuda/executor.hpp"
#include "backend/cuda/host_calls.hpp"
#include "backend/host_resources.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/units.hpp"

namespace ds::cuda {
namespace {

class StreamMarker : public Marker {
 public:
  StreamMarker(cudaStream_t stream, Communicators* communicators, const HostCalls& host_calls)
      : communicators_(communicators), host_calls_(host_calls) {
    check(cudaEventRecord(event_.get(), stream));
  }

  void wait() const override {
    // CUDA's own wait spins, and would take a core from the host's kernels.
    while ((communicators_ != nullptr || host_calls_.in_use()) && cudaEventQuery(event_.get()) == cudaErrorNotReady) {
      if (communicators_ != nullptr) communicators_->check_health();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    check(cudaEventSynchronize(event_.get()));
    host_calls_.check_health();
  }

  double seconds_since(const Marker& earlier) const override {
    return seconds_between(static_cast<const StreamMarker&>(earlier).event_, event_);
  }

 private:
  Event event_ = make_event(cudaEventDefault);
  Communicators* communicators_;
  const HostCalls& host_calls_;
};

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const Peers& peers) : host_calls_(peers), entering_collectives_(peers.entering_collectives) {
    int devices = 0;
    check(cudaGetDeviceCount(&devices));
    // A scheduler may show each rank only its own GPU.
    ordinal_ = peers.local_rank % devices;
    check(cudaSetDevice(ordinal_));
    check(cudaGetDeviceProperties(&context_.device, ordinal_));
    if (10 * context_.device.major + context_.device.minor < oldest_supported) {
      fail("{} has compute capability {}.{}, and this build needs {}.{}", context_.device.name, context_.device.major,
           context_.device.minor, oldest_supported / 10, oldest_supported % 10);
    }

    int lowest = 0, highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    for (int i = 0; i < stream_count; ++i) {
      check(cudaStreamCreateWithPriority(&streams_.at(i), cudaStreamNonBlocking, i == 0 ? lowest : highest));
    }
    if (cublasLtCreate(&context_.blas) != CUBLAS_STATUS_SUCCESS)
      fail("cuBLASLt does not start on {}", context_.device.name);
    workspace_ = CudaBackend::allocate(Context::workspace_bytes);
    context_.workspace = workspace_.get();
    context_.backend = this;

    for (const auto add :
         {add_attention_kernels, add_elementwise_kernels, add_embedding_kernels, add_linear_kernels, add_loss_kernels,
          add_norm_kernels, add_optimizer_kernels, add_portable_kernels, add_image_kernels, add_quantize_kernels}) {
      add(kernels_, context_);
    }
    kernels_["transfer"] = [](const Call& call) {
      return [x = call["x"], y = call["y"], stream = stream_of(call)] {
        check(cudaMemcpyAsync(y.data, x.data, x.count() * size_of(x.dtype), cudaMemcpyDefault, stream));
      };
    };
    if (peers.size == 1) return;
    communicators_ = std::make_shared<Communicators>(peers);
    communicators_->add_kernels(kernels_);
  }

  ~CudaBackend() override {
    host_calls_.stop();
    communicators_.reset();
    if (host_calls_.in_use()) cudaDeviceSynchronize();
    kernels_.clear();
    cublasLtDestroy(context_.blas);
    for (cudaStream_t stream : streams_) cudaStreamDestroy(stream);
  }

  std::string description() const override { return fmt::format("GPU {} ({})", ordinal_, context_.device.name); }

  std::int64_t free_memory() const override {
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<std::int64_t>(free);
  }

  std::optional<double> peak_flops(DType dtype) const override {
    // Of one multiprocessor in one cycle, summing in fp32: {fp32, 16 bits}. Data-centre chips only.
    static const std::map<int, std::pair<int, int>> per_cycle = {
        {70, {128, 1024}}, {75, {128, 1024}}, {80, {128, 2048}}, {90, {256, 4096}}, {100, {256, 8192}}};
    const auto found = per_cycle.find(10 * context_.device.major + context_.device.minor);
    if (found == per_cycle.end()) return std::nullopt;
    int kilohertz = 0;
    check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, ordinal_));
    return 1e3 * kilohertz * context_.device.multiProcessorCount *
           (dtype == DType::f32 ? found->second.first : found->second.second);
  }

  Memory allocate(std::int64_t bytes) override {
    void* data = nullptr;
    if (cudaMalloc(&data, std::max<Size>(bytes, 1)) != cudaSuccess) {
      fail("CUDA out of memory: cannot allocate {} on {}", format_bytes(bytes), context_.device.name);
    }
    check(cudaMemsetAsync(data, 0, bytes, streams_[0]));
    return freed_unless_stuck(Memory(static_cast<std::byte*>(data), cudaFree));
  }

  // cudaMallocHost takes small pages one by one, which for a checkpoint's gigabytes is several times slower.
  Memory allocate_staging(std::int64_t bytes) override {
    constexpr Size stretch = 64 << 20;
    const Memory pages = allocate_pages(bytes);
    parallel_each(bytes / stretch, 16, [&](std::size_t i) { std::memset(pages.get() + i * stretch, 0, stretch); });
    check(cudaHostRegister(pages.get(), std::max<Size>(bytes, 1), cudaHostRegisterDefault));
    // The queue may still hold copies and host kernels that use the pages.
    const auto release = [pages](void* data) {
      cudaDeviceSynchronize();
      cudaHostUnregister(data);
    };
    return freed_unless_stuck(Memory(pages.get(), release));
  }

  Memory allocate_on_disk(const std::string& folder, std::int64_t bytes) override {
    return host_calls_.host().allocate_on_disk(folder, bytes);
  }

  void connect(const std::vector<int>& group) override {
    if (communicators_) communicators_->connect(group);
  }

  void copy(void* to, const void* from, std::int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, streams_[0]));
  }

  MarkerPtr mark() override { return std::make_shared<StreamMarker>(streams_[0], communicators_.get(), host_calls_); }

  std::shared_ptr<Executable> prepare(const Program& program, const MemoryPlan& plan, const Addresses& addresses,
                                      const PrepareOptions& options) override {
    context_.deterministic = options.deterministic;
    for (const Space space : {Space::device_arena, Space::device_stash})
      fill_with_noise(streams_[0], addresses.bases[space], plan.bytes[space]);
    std::vector<Kernel> kernels;
    kernels.reserve(program.instructions.size());
    for (const Instruction& instruction : program.instructions) {
      const Call call{instruction, addresses, streams_.at(static_cast<int>(instruction.stream))};
      kernels.push_back(instruction.stream == Stream::host
                            ? host_calls_.make(call)
                            : make_kernel(call, kernels_, *options.custom_kernels, "the GPU"));
    }
    return freed_unless_stuck(
        std::make_shared<GraphExecutor>(program, plan, std::move(kernels), streams_, entering_collectives_));
  }

 private:
  static constexpr int oldest_supported = CUDART_VERSION >= 13000 ? 75 : 70;

  template <class T>
  std::shared_ptr<T> freed_unless_stuck(std::shared_ptr<T> resource) const {
    T* pointer = resource.get();
    return {pointer, [resource = std::move(resource), weak = std::weak_ptr(communicators_)](T*) mutable {
              if (const auto communicators = weak.lock()) communicators->keep_if_stuck(resource);
              resource.reset();
            }};
  }

  int ordinal_ = 0;
  Context context_;
  Streams streams_{};
  Memory workspace_;
  KernelTable kernels_;
  HostCalls host_calls_;
  std::shared_ptr<Communicators> communicators_;
  std::function<void(int)> entering_collectives_;
};

}  // namespace
}  // namespace ds::cuda

ds::Backend* ds_open_backend(const ds::Peers& peers) { return new ds::cuda::CudaBackend(peers); }
