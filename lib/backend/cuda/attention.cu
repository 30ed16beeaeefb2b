// Chooses among the kinds of attention: our own for the H100 and for fp32, cuDNN's, and the unfused one.
#include "backend/cuda/attention.hpp"
#include "backend/cuda/hopper/kernels.hpp"
#include "backend/cuda/launch.cuh"
#include "backend/joined_call.hpp"

namespace ds::cuda {
namespace {

struct PrepareInputs {
  Dropout dropout;
  FusedAttentionInputs* inputs;
  std::int32_t* query_lengths;
  std::int32_t length;
  Size first_head;

  __device__ void operator()(Size sample) const {
    query_lengths[sample] = length;
    if (sample != 0 || !dropout) return;
    *inputs = {.seed =
                   static_cast<std::int64_t>(random_bits(dropout.key() + first_head, dropout.keys->first_sample) >> 1)};
  }
};

// nvcc 13.0 gets the loop in hopper/attention.cu right as it stands, but miscompiles some rearrangements of it. So
// those kernels must first agree with the unfused ones, on a head of noise that is a few tiles long.
bool hopper_kernels_work(const Context& context, AttentionOperands op, cudaStream_t stream) {
  constexpr Size length = 256;
  const Size width = op.head_size, results = 4 * length * width, bytes = 6 * results * sizeof(std::uint16_t);
  const Memory memory = context.backend->allocate(bytes);
  fill_with_noise(stream, memory.get(), bytes);
  std::byte* next = memory.get();
  const auto take = [&](Size columns) {
    return Array{std::exchange(next, next + 2 * length * columns), op.qkv.dtype, false, length, columns};
  };
  op.batch = op.heads = op.kv_heads = 1, op.length = length, op.lengths = nullptr, op.causal = true;
  op.scale = op.qkv.dtype == DType::bf16 ? 3e4 : 0.15;  // for scores near 1
  op.qkv = take(3 * width), op.scratch = take(4 * width), op.stats = take(width).as<float>();
  const Array dy = take(width);
  std::vector<std::uint16_t> seen[2];
  for (const int own : {0, 1}) {
    op.y = take(width), op.dqkv = take(3 * width);
    for (const Array& gradient : {Array{}, dy}) {
      op.dy = gradient;
      (own ? hopper::attention(context, op, {}, stream) : unfused_attention(context, op, stream))();
    }
    seen[own].resize(results);
    check(cudaMemcpyAsync(seen[own].data(), op.y.data, 2 * results, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
  }
  double error = 0, size = 0;
  for (Size i = 0; i < results; ++i) {
    const double expected = Array{seen[0].data(), dy.dtype}.get(i);
    error += std::pow(Array{seen[1].data(), dy.dtype}.get(i) - expected, 2), size += expected * expected;
  }
  return error < 1e-3 * size;
}

}  // namespace

void prepare_fused_attention(cudaStream_t stream, const AttentionOperands& op, FusedAttentionInputs* inputs,
                             std::int32_t* query_lengths) {
  for_each(stream, op.batch,
           PrepareInputs{op.dropout, inputs, query_lengths, static_cast<std::int32_t>(op.length), op.first_head});
}

void add_attention_kernels(KernelTable& table, Context& context) {
  const auto fused = std::make_shared<FusedAttention>(context);
  const auto verdicts = std::make_shared<std::map<DType, bool>>();
  const auto on_hopper = [verdicts, &context](const Call& call, const Array& column_sum) -> Kernel {
    const AttentionOperands op(call);
    const Kernel own = hopper::attention(context, op, column_sum, stream_of(call));
    if (!own) return {};
    const auto [works, is_new] = verdicts->try_emplace(op.qkv.dtype);
    if (is_new) works->second = hopper_kernels_work(context, op, stream_of(call));
    if (is_new && !works->second)
      std::fputs("warning: attention is left to cuDNN, since this build's own kernels fail their check\n", stderr);
    return works->second ? own : nullptr;
  };
  table["attention"] = table["attention_backward"] = [=, &context](const Call& call) -> Kernel {
    const AttentionOperands op(call);
    if (Kernel own = on_hopper(call, {})) return own;
    if (Kernel own = fp32_attention(context, op, stream_of(call))) return own;
    if (std::optional<Kernel> kernel = fused->make(op, call)) return *kernel;
    return unfused_attention(context, op, stream_of(call));
  };
  table["attention_backward+column_sum"] = [=, &table](const Call& call) {
    const JoinedCall parts(call);
    const Kernel own = on_hopper(parts.first, parts.second["column_sum"]);
    return own ? own : in_turn(table.at("attention_backward")(parts.first), table.at("column_sum")(parts.second));
  };
}

}  // namespace ds::cuda
