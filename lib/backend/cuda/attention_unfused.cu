// Attention from matrix products and a softmax, for what no fused kernel takes: older GPUs, odd head sizes.
// It takes one sample at a time, all key/value heads together, and as many queries as the workspace holds.
#include "backend/cuda/attention.hpp"
#include "backend/cuda/gemm.hpp"
#include "backend/cuda/launch.cuh"

namespace ds::cuda {
namespace {

// Scores and their gradients are [kv head, query, key], in rows of `stride`.
struct Tile {
  Size sample, member;  // `member` picks one of the query heads that share a key/value head
  Size first_query, queries, keys, stride;
  float *scores, *weight_gradients;
  Array weights, score_gradients;
};

// A warp for each row.
__global__ void __launch_bounds__(128) softmax_kernel(const AttentionOperands op, const Tile tile) {
  const Size row = Size{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= op.kv_heads * tile.queries) return;
  const Size head = row / tile.queries * (op.heads / op.kv_heads) + tile.member;
  const Size query = tile.first_query + row % tile.queries;
  const Size place = (tile.sample * op.heads + head) * op.length + query;
  const Size visible = op.visible(tile.sample, query);
  const Size start = row * tile.stride;
  const float* scores = tile.scores + start;

  float log_sum = op.dy ? op.stats[place] : -INFINITY;
  if (!op.dy) {
    float total = 0;
    for (Size j = threadIdx.x; j < visible; j += 32) log_sum = fmaxf(log_sum, scores[j]);
    log_sum = across_warp(log_sum, Larger{});
    for (Size j = threadIdx.x; j < visible; j += 32) total += expf(scores[j] - log_sum);
    log_sum += logf(across_warp(total));
    if (threadIdx.x == 0) op.stats[place] = log_sum;
  }
  const auto weight_at = [&](Size j) { return j < visible ? expf(scores[j] - log_sum) : 0; };
  const auto kept = [&](Size j, float value) {
    if (op.dropout) op.dropout.apply(&value, op.mask_of(tile.sample, place) + j, 1);
    return value;
  };
  for (Size j = threadIdx.x; j < tile.keys; j += 32) tile.weights.put(start + j, kept(j, weight_at(j)));
  if (!op.dy) return;

  const float* gradients = tile.weight_gradients + start;
  float mean = 0;
  for (Size j = threadIdx.x; j < visible; j += 32) mean += weight_at(j) * kept(j, gradients[j]);
  mean = across_warp(mean);
  for (Size j = threadIdx.x; j < tile.keys; j += 32) {
    tile.score_gradients.put(start + j, op.scale * weight_at(j) * (kept(j, gradients[j]) - mean));
  }
}

// Rounds one sample's summed gradients of the keys and values into their place.
struct StoreSums {
  AttentionOperands op;
  Size sample;

  __device__ void operator()(Size i) const {
    const Size width = op.dqkv.columns - op.key_column(), row = sample * op.length + i / width;
    op.dqkv.put(row * op.dqkv.columns + op.key_column() + i % width, op.scratch.as<float>()[i]);
  }
};

class UnfusedAttention {
 public:
  UnfusedAttention(const Context& context, const AttentionOperands& op, cudaStream_t stream)
      : context_(context), op_(op), stream_(stream), stride_(round_up(op.length, 8)) {
    most_queries_ = std::min(op.length, quarter / (4 * op.kv_heads * stride_));
    if (most_queries_ == 0)
      refuse("attention over " + std::to_string(op.length) +
             " tokens needs cuDNN: 16 bits, and a head size that 8 divides");
  }

  void run() {
    const Size sums = 2 * op_.kv_heads * op_.head_size * op_.length;
    for (Size sample = 0; sample < op_.batch; ++sample) {
      if (op_.dy) check(cudaMemsetAsync(op_.scratch.data, 0, sums * sizeof(float), stream_));
      for (Size member = 0; member < op_.heads / op_.kv_heads; ++member) {
        for (Size first = 0; first < op_.length; first += most_queries_) run_tile(sample, member, first);
      }
      if (op_.dy) for_each(stream_, sums, StoreSums{op_, sample});
    }
  }

 private:
  static constexpr Size quarter = Context::workspace_bytes / 4;

  struct Matrices {
    void* data;
    MatrixLayout layout;

    Matrices transposed() const { return {data, {layout.dtype, layout.row_stride, true, layout.batch_stride}}; }
  };

  void run_tile(Size sample, Size member, Size first) {
    const Size d = op_.head_size;
    const Size queries = std::min(most_queries_, op_.length - first);
    const Size keys = op_.causal ? first + queries : op_.length;
    const auto of_queries = [&](const Array& array) {
      return Matrices{array.at((sample * op_.length + first) * array.columns + member * d),
                      {array.dtype, array.columns, false, op_.heads / op_.kv_heads * d}};
    };
    const auto of_keys = [&](const Array& array, Size column) {
      return Matrices{array.at(sample * op_.length * array.columns + column), {array.dtype, array.columns, false, d}};
    };
    const auto in_workspace = [&](int part, DType dtype) {
      return Matrices{context_.workspace + part * quarter, {dtype, stride_, false, queries * stride_}};
    };
    const DType dtype = op_.qkv.dtype;
    const Matrices q = of_queries(op_.qkv), k = of_keys(op_.qkv, op_.key_column()),
                   v = of_keys(op_.qkv, op_.value_column());
    const Matrices s = in_workspace(0, DType::f32), dp = in_workspace(1, DType::f32);
    const Matrices p = in_workspace(2, dtype), ds = in_workspace(3, dtype);

    multiply(queries, keys, d, op_.scale, q, k.transposed(), 0, s);
    if (op_.dy) multiply(queries, keys, d, 1, of_queries(op_.dy), v.transposed(), 0, dp);
    const Tile tile{sample,
                    member,
                    first,
                    queries,
                    keys,
                    stride_,
                    static_cast<float*>(s.data),
                    static_cast<float*>(dp.data),
                    {p.data, dtype},
                    {ds.data, dtype}};
    launch(softmax_kernel, ceil_div(op_.kv_heads * queries, 4), dim3(32, 4), 0, stream_, op_, tile);
    if (!op_.dy) return multiply(queries, d, keys, 1, p, v, 0, of_queries(op_.y));
    multiply(queries, d, keys, 1, ds, k, 0, of_queries(op_.dqkv));
    const Size width = op_.kv_heads * d;
    const auto summed = [&](Size column) {
      return Matrices{op_.scratch.as<float>() + column, {DType::f32, 2 * width, false, d}};
    };
    multiply(keys, d, queries, 1, ds.transposed(), q, 1, summed(0));
    multiply(keys, d, queries, 1, p.transposed(), of_queries(op_.dy), 1, summed(width));
  }

  void multiply(Size m, Size n, Size k, float alpha, const Matrices& a, const Matrices& b, float beta,
                const Matrices& y) {
    const GemmData data{.a = a.data, .b = b.data, .y = y.data, .alpha = alpha, .beta = beta};
    // Later heads start a head's width further on, which may be less aligned than the first.
    const auto head_bytes = static_cast<std::uint32_t>(op_.head_size * size_of(op_.qkv.dtype));
    const GemmShape shape{.m = m,
                          .n = n,
                          .k = k,
                          .a = a.layout,
                          .b = b.layout,
                          .y = y.layout,
                          .batch = op_.kv_heads,
                          .alignment = std::min(data.alignment(), head_bytes & -head_bytes)};
    products_.try_emplace(shape, context_, shape).first->second.run(stream_, data);
  }

  const Context& context_;
  AttentionOperands op_;
  cudaStream_t stream_;
  Size stride_;
  Size most_queries_;
  std::map<GemmShape, Gemm> products_;
};

}  // namespace

Kernel unfused_attention(const Context& context, const AttentionOperands& op, cudaStream_t stream) {
  return [unfused = std::make_shared<UnfusedAttention>(context, op, stream)] { unfused->run(); };
}

}  // namespace ds::cuda
