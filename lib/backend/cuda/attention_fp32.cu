// Fused attention in fp32, which cuDNN lacks. A block keeps 64 queries or keys in shared memory while the others pass
// by in tiles. The backward direction makes one pass for the queries and one for the keys, and so needs no atomics.
#include <cfloat>

#include "backend/cuda/attention.hpp"
#include "backend/cuda/launch.cuh"
#include "backend/joined_call.hpp"

namespace ds::cuda {
namespace {

constexpr int tile_rows = 64;

// Where one head's rows are, for one sample.
struct HeadRows {
  float* data;
  Size stride, length, head_size;

  __device__ HeadRows(const AttentionOperands& op, const Array& array, Size sample, Size column)
      : data(array.as<float>() + sample * op.length * array.columns + column),
        stride(array.columns),
        length(op.length),
        head_size(op.head_size) {}

  __device__ float4* at(Size row, int column) const {
    return row < length && column < head_size ? reinterpret_cast<float4*>(data + row * stride + column) : nullptr;
  }
  __device__ float4 get(Size row, int column) const {
    const float4* place = at(row, column);
    return place != nullptr ? *place : float4{};
  }
};

// Heads are padded with zeros to `width`. Sixteen lanes share each row of a result, so a row stays within a warp.
template <int width>
struct Tiles {
  static constexpr int threads = 2 * width, rows = 16 * tile_rows / threads, spans = width / 64;

  // The padding spreads the rows over the banks.
  using Operand = float[tile_rows][width + 4];
  using Weights = float[tile_rows][tile_rows + 16];
  struct Scores {
    float at[rows][4] = {};  // [row(i)][column(j)]
  };
  struct Sums {
    float4 at[rows][spans] = {};  // [row(i)][four from span(s)]
  };
  template <int operands>
  struct alignas(16) Shared {
    Operand operand[operands];
    Weights weights;
  };

  // Neighbouring lanes share a column, and alternate lanes a row, which lets shared memory serve both in half the time.
  __device__ static int lane() { return threadIdx.x % 32 / 2; }
  __device__ static int row(int i) { return threadIdx.x % 2 + threadIdx.x / 32 * 2 + i * (tile_rows / rows); }
  __device__ static int column(int j) { return lane() + 16 * j; }
  __device__ static int span(int s) { return 4 * lane() + 64 * s; }

  template <class Combine = Plus>
  __device__ static float across_row(float value, Combine combine = {}) {
#pragma unroll
    for (int distance = 16; distance > 1; distance /= 2) value = combine(value, __shfl_xor_sync(~0U, value, distance));
    return value;
  }

  __device__ static float4& four(float& first) { return reinterpret_cast<float4&>(first); }

  __device__ static void load(Operand& tile, const HeadRows& from, Size first) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int s = 0; s < spans; ++s) four(tile[row(i)][span(s)]) = from.get(first + row(i), span(s));
    }
  }

  __device__ static void store(const HeadRows& to, Size first, const Sums& sums) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int s = 0; s < spans; ++s) {
        if (float4* place = to.at(first + row(i), span(s))) *place = sums.at[i][s];
      }
    }
  }

  __device__ static void add_dot(float& sum, float4 a, float4 b) {
    sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
  }
  __device__ static void add_scaled(float4& sum, float a, float4 b) {
    sum = {fmaf(a, b.x, sum.x), fmaf(a, b.y, sum.y), fmaf(a, b.z, sum.z), fmaf(a, b.w, sum.w)};
  }
  __device__ static void rescale(Sums& sums, int i, float factor) {
#pragma unroll
    for (float4& sum : sums.at[i]) sum = {factor * sum.x, factor * sum.y, factor * sum.z, factor * sum.w};
  }

  // Each row of `a` with each row of `b`.
  __device__ static Scores dots(Operand& a, Operand& b, int depth) {
    Scores scores;
#pragma unroll 2
    for (int k = 0; k < depth; k += 4) {
      float4 right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) right[j] = four(b[column(j)][k]);
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        const float4 left = four(a[row(i)][k]);
#pragma unroll
        for (int j = 0; j < 4; ++j) add_dot(scores.at[i][j], left, right[j]);
      }
    }
    return scores;
  }

  // sums += scores x b
  __device__ static void add_product(Sums& sums, const Scores& scores, Operand& b, Weights& staged) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) staged[row(i)][column(j)] = scores.at[i][j];
    }
    __syncwarp();
#pragma unroll 2
    for (int k = 0; k < tile_rows; k += 4) {
#pragma unroll
      for (int s = 0; s < spans; ++s) {
        float4 right[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) right[j] = four(b[k + j][span(s)]);
#pragma unroll
        for (int i = 0; i < rows; ++i) {
          const float4 left = four(staged[row(i)][k]);
          add_scaled(sums.at[i][s], left.x, right[0]), add_scaled(sums.at[i][s], left.y, right[1]);
          add_scaled(sums.at[i][s], left.z, right[2]), add_scaled(sums.at[i][s], left.w, right[3]);
        }
      }
    }
  }
};

// One query head of one sample.
struct Head {
  const AttentionOperands& op;
  Size sample, index;

  __device__ Size kv_column() const { return index / (op.heads / op.kv_heads) * op.head_size; }
  __device__ HeadRows queries(const Array& array) const { return {op, array, sample, index * op.head_size}; }
  __device__ HeadRows keys(const Array& array) const { return {op, array, sample, op.key_column() + kv_column()}; }
  __device__ HeadRows values(const Array& array) const { return {op, array, sample, op.value_column() + kv_column()}; }
  // In `stats` and in the scratch.
  __device__ Size place(Size query) const { return (sample * op.heads + index) * op.length + query; }
  __device__ int visible(int query) const { return query < op.length ? op.visible(sample, query) : 0; }
  __device__ int keys_for_tile(int first) const { return visible(min(Size{first} + tile_rows, op.length) - 1); }

  __device__ float mask(int query, int key) const {
    float factor = 1;
    op.dropout.apply(&factor, op.mask_of(sample, place(query)) + key, 1);
    return factor;
  }
};

// Blocks start in order, so those with the most work under a causal mask come first.
struct Task {
  Size sample, head;
  int first;

  __device__ Task(const AttentionOperands& op, Size heads, bool last_tile_first) {
    const Size all = op.batch * heads, tile = blockIdx.x / all;
    sample = blockIdx.x % all / heads, head = blockIdx.x % heads;
    first = (last_tile_first ? gridDim.x / all - 1 - tile : tile) * tile_rows;
  }
};

template <class T, int operands>
__device__ auto& shared_memory() {
  extern __shared__ float4 memory[];
  return *reinterpret_cast<typename T::template Shared<operands>*>(memory);
}

template <class T>
__global__ void __launch_bounds__(T::threads) forward_kernel(const __grid_constant__ AttentionOperands op) {
  auto& shared = shared_memory<T, 3>();
  auto& [q, k, v] = shared.operand;
  const Task task(op, op.heads, true);
  const Head head{op, task.sample, task.head};
  T::load(q, head.queries(op.qkv), task.first);

  typename T::Sums y;
  float top[T::rows], total[T::rows] = {};
#pragma unroll
  for (float& value : top) value = -FLT_MAX;
  for (int first_key = 0, keys = head.keys_for_tile(task.first); first_key < keys; first_key += tile_rows) {
    __syncthreads();
    T::load(k, head.keys(op.qkv), first_key), T::load(v, head.values(op.qkv), first_key);
    __syncthreads();
    typename T::Scores weights = T::dots(q, k, op.head_size);
#pragma unroll
    for (int i = 0; i < T::rows; ++i) {
      const int query = task.first + T::row(i), visible = head.visible(query) - first_key;
      float new_top = top[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        weights.at[i][j] = T::column(j) < visible ? op.scale * weights.at[i][j] : -INFINITY;
        new_top = fmaxf(new_top, weights.at[i][j]);
      }
      new_top = T::across_row(new_top, Larger{});
      const float shrink = expf(top[i] - new_top);
      top[i] = new_top, total[i] *= shrink;
      T::rescale(y, i, shrink);
#pragma unroll
      for (int j = 0; j < 4; ++j) total[i] += weights.at[i][j] = expf(weights.at[i][j] - new_top);
      if (!op.dropout) continue;
#pragma unroll
      for (int j = 0; j < 4; ++j) weights.at[i][j] *= head.mask(query, first_key + T::column(j));
    }
    T::add_product(y, weights, v, shared.weights);
  }
#pragma unroll
  for (int i = 0; i < T::rows; ++i) {
    const int query = task.first + T::row(i);
    const float sum = T::across_row(total[i]);
    T::rescale(y, i, 1 / sum);
    if (T::lane() == 0 && query < op.length) op.stats[head.place(query)] = top[i] + logf(sum);
  }
  T::store(head.queries(op.y), task.first, y);
}

// What the backward direction needs to know of a query.
struct Query {
  int index, visible;
  float log_sum, mean_gradient;  // the mean of its weights' gradients, which is y . dy

  // Turns a score into its weight, and that weight's gradient into the score's.
  template <bool has_dropout>
  __device__ void differentiate(const Head& head, int key, float& score, float& gradient) const {
    const float weight = key < visible ? expf(head.op.scale * score - log_sum) : 0;
    const float mask = has_dropout ? head.mask(index, key) : 1;
    score = weight * mask, gradient = head.op.scale * weight * (mask * gradient - mean_gradient);
  }
};

// Also leaves each query's mean gradient in the scratch.
template <class T, bool has_dropout>
__global__ void __launch_bounds__(T::threads) query_gradient_kernel(const __grid_constant__ AttentionOperands op) {
  auto& shared = shared_memory<T, 4>();
  auto& [q, dy, k, v] = shared.operand;
  const Task task(op, op.heads, true);
  const Head head{op, task.sample, task.head};
  T::load(q, head.queries(op.qkv), task.first), T::load(dy, head.queries(op.dy), task.first);

  Query queries[T::rows];
#pragma unroll
  for (int i = 0; i < T::rows; ++i) {
    const int index = task.first + T::row(i);
    float mean = 0;
#pragma unroll
    for (int s = 0; s < T::spans; ++s)
      T::add_dot(mean, T::four(dy[T::row(i)][T::span(s)]), head.queries(op.y).get(index, T::span(s)));
    mean = T::across_row(mean);
    queries[i] = {index, head.visible(index), index < op.length ? op.stats[head.place(index)] : 0, mean};
    if (T::lane() == 0 && index < op.length) op.scratch.as<float>()[head.place(index)] = mean;
  }

  typename T::Sums dq;
  for (int first_key = 0, keys = head.keys_for_tile(task.first); first_key < keys; first_key += tile_rows) {
    __syncthreads();
    T::load(k, head.keys(op.qkv), first_key), T::load(v, head.values(op.qkv), first_key);
    __syncthreads();
    typename T::Scores scores = T::dots(q, k, op.head_size), gradients = T::dots(dy, v, op.head_size);
#pragma unroll
    for (int i = 0; i < T::rows; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j)
        queries[i].template differentiate<has_dropout>(head, first_key + T::column(j), scores.at[i][j],
                                                       gradients.at[i][j]);
    }
    T::add_product(dq, gradients, k, shared.weights);
  }
  T::store(head.queries(op.dqkv), task.first, dq);
}

template <class T, bool has_dropout>
__global__ void __launch_bounds__(T::threads) key_gradient_kernel(const __grid_constant__ AttentionOperands op) {
  auto& shared = shared_memory<T, 4>();
  auto& [k, v, q, dy] = shared.operand;
  const Task task(op, op.kv_heads, false);
  const Size members = op.heads / op.kv_heads;
  const Head leader{op, task.sample, task.head * members};
  T::load(k, leader.keys(op.qkv), task.first), T::load(v, leader.values(op.qkv), task.first);

  typename T::Sums dk, dv;
  const bool is_padding = task.first >= leader.visible(op.length - 1);
  for (Size member = 0; member < members && !is_padding; ++member) {
    const Head head{op, task.sample, leader.index + member};
    for (int first_query = op.causal ? task.first : 0; first_query < op.length; first_query += tile_rows) {
      __syncthreads();
      T::load(q, head.queries(op.qkv), first_query), T::load(dy, head.queries(op.dy), first_query);
      Query queries[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int index = first_query + T::column(j);
        const Size place = head.place(min(Size{index}, op.length - 1));
        queries[j] = {index, head.visible(index), op.stats[place], op.scratch.as<float>()[place]};
      }
      __syncthreads();
      typename T::Scores scores = T::dots(k, q, op.head_size), gradients = T::dots(v, dy, op.head_size);
#pragma unroll
      for (int i = 0; i < T::rows; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
          queries[j].template differentiate<has_dropout>(head, task.first + T::row(i), scores.at[i][j],
                                                         gradients.at[i][j]);
      }
      T::add_product(dv, scores, dy, shared.weights);
      T::add_product(dk, gradients, q, shared.weights);
    }
  }
  T::store(leader.keys(op.dqkv), task.first, dk), T::store(leader.values(op.dqkv), task.first, dv);
}

template <class T>
Kernel make_passes(const Context& context, const AttentionOperands& op, cudaStream_t stream) {
  const int bytes = op.dy ? sizeof(typename T::template Shared<4>) : sizeof(typename T::template Shared<3>);
  if (bytes > static_cast<int>(context.device.sharedMemPerBlockOptin)) return {};
  const auto pass = [&](void (*kernel)(AttentionOperands), Size heads) -> Kernel {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    return [=] { launch(kernel, op.batch * heads * ceil_div(op.length, tile_rows), T::threads, bytes, stream, op); };
  };
  if (!op.dy) return pass(forward_kernel<T>, op.heads);
  return in_turn(pass(op.dropout ? query_gradient_kernel<T, true> : query_gradient_kernel<T, false>, op.heads),
                 pass(op.dropout ? key_gradient_kernel<T, true> : key_gradient_kernel<T, false>, op.kv_heads));
}

}  // namespace

Kernel fp32_attention(const Context& context, const AttentionOperands& op, cudaStream_t stream) {
  if (op.qkv.dtype != DType::f32 || op.head_size % 4 != 0 || op.head_size > 128) return {};
  for (const Array& array : {op.qkv, op.y, op.dy, op.dqkv}) {
    if (reinterpret_cast<std::uintptr_t>(array.data) % sizeof(float4) != 0) return {};
  }
  return op.head_size <= 64 ? make_passes<Tiles<64>>(context, op, stream)
                            : make_passes<Tiles<128>>(context, op, stream);
}

}  // namespace ds::cuda
