// Fused attention in fp32, which cuDNN lacks. A block keeps 64 queries or keys in shared memory while the others pass
// by in tiles. The backward direction makes one pass for the queries and one for the keys, and so needs no atomics.
#include <cfloat>

#include "backend/cuda/attention.hpp"
#include "backend/cuda/fp32_tiles.cuh"
#include "backend/joined_call.hpp"

namespace ds::cuda {
namespace {

// One query head of one sample.
struct Head {
  const AttentionOperands& op;
  Size sample, index;

  __device__ Fp32Matrix from(const Array& array, Size column) const {
    return {array.as<float>() + sample * op.length * array.columns + column, array.columns, op.length, op.head_size};
  }
  __device__ Size kv_column() const { return index / (op.heads / op.kv_heads) * op.head_size; }
  __device__ Fp32Matrix queries(const Array& array) const { return from(array, index * op.head_size); }
  __device__ Fp32Matrix keys(const Array& array) const { return from(array, op.key_column() + kv_column()); }
  __device__ Fp32Matrix values(const Array& array) const { return from(array, op.value_column() + kv_column()); }
  // In `stats` and in the scratch.
  __device__ Size place(Size query) const { return (sample * op.heads + index) * op.length + query; }
  __device__ int visible(int query) const { return query < op.length ? op.visible(sample, query) : 0; }
  __device__ int keys_for_queries_before(Size end) const { return visible(min(end, op.length) - 1); }

  __device__ float mask(int query, int key) const {
    float factor = 1;
    op.dropout.apply(&factor, op.mask_of(sample, place(query)) + key, 1);
    return factor;
  }
};

// What the backward direction needs to know of a query.
struct alignas(16) Query {
  int index, visible;
  float log_sum, mean_gradient;  // the mean of its weights' gradients, which is y . dy

  // Turns a score into its weight, and that weight's gradient into the score's.
  template <bool has_dropout>
  __device__ void differentiate(const Head& head, int key, float& score, float& gradient) const {
    const float weight = expf(key < visible ? head.op.scale * score - log_sum : -INFINITY);
    const float mask = has_dropout ? head.mask(index, key) : 1;
    score = weight * mask, gradient = head.op.scale * weight * (mask * gradient - mean_gradient);
  }
};

// Blocks start in order, so those with the most work under a causal mask come first.
template <class T>
struct Task {
  Size sample, head;
  int first;

  __device__ Task(const AttentionOperands& op, Size heads, bool last_tile_first) {
    const Size all = op.batch * heads, tile = blockIdx.x / all;
    sample = blockIdx.x % all / heads, head = blockIdx.x % heads;
    first = (last_tile_first ? gridDim.x / all - 1 - tile : tile) * T::kept_rows;
  }
};

template <class T>
struct ForwardTiles {
  typename T::Kept q;
  typename T::Passing k, v;
};

template <class T>
struct BackwardTiles {
  typename T::Kept kept[2];
  typename T::Passing passing[2];
  Query queries[T::passing_rows];
};

template <class Layout>
__device__ Layout& shared_memory() {
  extern __shared__ float4 memory[];
  return *reinterpret_cast<Layout*>(memory);
}

template <class T, bool has_dropout>
__global__ void __launch_bounds__(T::threads, 3) forward_kernel(const __grid_constant__ AttentionOperands op) {
  auto& [q, k, v] = shared_memory<ForwardTiles<T>>();
  const Task<T> task(op, op.heads, true);
  const Head head{op, task.sample, task.head};
  T::load(q, head.queries(op.qkv), task.first);

  typename T::Sums y;
  float top[T::rows] = {-FLT_MAX, -FLT_MAX}, total[T::rows] = {};
  const int keys = head.keys_for_queries_before(task.first + T::kept_rows);
  for (int first_key = 0; first_key < keys; first_key += T::passing_rows) {
    __syncthreads();
    T::load(k, head.keys(op.qkv), first_key), T::load(v, head.values(op.qkv), first_key);
    __syncthreads();
    typename T::Scores weights = T::dots(q, k);
#pragma unroll
    for (int i = 0; i < T::rows; ++i) {
      const int query = task.first + T::row(i), visible = head.visible(query) - first_key;
      float new_top = top[i];
#pragma unroll
      for (int j = 0; j < T::columns; ++j) {
        weights.at[i][j] = T::column(j) < visible ? op.scale * weights.at[i][j] : -INFINITY;
        new_top = fmaxf(new_top, weights.at[i][j]);
      }
      new_top = T::across_row(new_top, Larger{});
      const float shrink = expf(top[i] - new_top);
      top[i] = new_top, total[i] *= shrink;
      T::rescale(y, i, shrink);
#pragma unroll
      for (int j = 0; j < T::columns; ++j) {
        total[i] += weights.at[i][j] = expf(weights.at[i][j] - new_top);
        if (has_dropout) weights.at[i][j] *= head.mask(query, first_key + T::column(j));
      }
    }
    T::add_product(y, weights, v);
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

// Also leaves each query's mean gradient in the scratch.
template <class T, bool has_dropout>
__global__ void __launch_bounds__(T::threads, 3) query_gradient_kernel(const __grid_constant__ AttentionOperands op) {
  auto& shared = shared_memory<BackwardTiles<T>>();
  auto& [q, dy] = shared.kept;
  auto& [k, v] = shared.passing;
  const Task<T> task(op, op.heads, true);
  const Head head{op, task.sample, task.head};
  T::load(q, head.queries(op.qkv), task.first), T::load(dy, head.queries(op.dy), task.first);
  __syncthreads();

  Query queries[T::rows];
#pragma unroll
  for (int i = 0; i < T::rows; ++i) {
    const int index = task.first + T::row(i);
    float mean = 0;
#pragma unroll
    for (int s = 0; s < T::spans; ++s) {
      const float4 a = T::four(dy[T::row(i)][T::span(s)]), b = head.queries(op.y).get(index, T::span(s));
      mean += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
    mean = T::across_row(mean);
    queries[i] = {index, head.visible(index), index < op.length ? op.stats[head.place(index)] : 0, mean};
    if (T::lane() == 0 && index < op.length) op.scratch.as<float>()[head.place(index)] = mean;
  }

  typename T::Sums dq;
  const int keys = head.keys_for_queries_before(task.first + T::kept_rows);
  for (int first_key = 0; first_key < keys; first_key += T::passing_rows) {
    __syncthreads();
    T::load(k, head.keys(op.qkv), first_key), T::load(v, head.values(op.qkv), first_key);
    __syncthreads();
    typename T::Scores scores = T::dots(q, k), gradients = T::dots(dy, v);
#pragma unroll
    for (int j = 0; j < T::columns; ++j) {
      const int key = first_key + T::column(j);
#pragma unroll
      for (int i = 0; i < T::rows; ++i)
        queries[i].template differentiate<has_dropout>(head, key, scores.at[i][j], gradients.at[i][j]);
    }
    T::add_product(dq, gradients, k);
  }
  T::store(head.queries(op.dqkv), task.first, dq);
}

template <class T, bool has_dropout>
__global__ void __launch_bounds__(T::threads) key_gradient_kernel(const __grid_constant__ AttentionOperands op) {
  auto& shared = shared_memory<BackwardTiles<T>>();
  auto& [k, v] = shared.kept;
  auto& [q, dy] = shared.passing;
  const Task<T> task(op, op.kv_heads, false);
  const Size members = op.heads / op.kv_heads;
  const Head leader{op, task.sample, task.head * members};
  T::load(k, leader.keys(op.qkv), task.first), T::load(v, leader.values(op.qkv), task.first);

  typename T::Sums dk, dv;
  const bool is_padding = task.first >= leader.keys_for_queries_before(op.length);
  for (Size member = 0; member < members && !is_padding; ++member) {
    const Head head{op, task.sample, leader.index + member};
    for (int first_query = op.causal ? task.first : 0; first_query < op.length; first_query += T::passing_rows) {
      __syncthreads();
      const int index = first_query + threadIdx.x % T::passing_rows;
      const Size place = head.place(min(Size{index}, op.length - 1));
      const Query mine = {index, head.visible(index), op.stats[place], op.scratch.as<float>()[place]};
      T::load(q, head.queries(op.qkv), first_query), T::load(dy, head.queries(op.dy), first_query);
      if (threadIdx.x < T::passing_rows) shared.queries[threadIdx.x] = mine;
      __syncthreads();
      typename T::Scores scores = T::dots(k, q), gradients = T::dots(v, dy);
#pragma unroll
      for (int j = 0; j < T::columns; ++j) {
        const Query query = shared.queries[T::column(j)];
#pragma unroll
        for (int i = 0; i < T::rows; ++i)
          query.differentiate<has_dropout>(head, task.first + T::row(i), scores.at[i][j], gradients.at[i][j]);
      }
      T::add_product(dv, scores, dy);
      T::add_product(dk, gradients, q);
    }
  }
  T::store(leader.keys(op.dqkv), task.first, dk), T::store(leader.values(op.dqkv), task.first, dv);
}

template <class T, bool has_dropout>
Kernel make_passes(const Context& context, const AttentionOperands& op, cudaStream_t stream) {
  // Not the device's own version: it may run code that was built for an older one.
  cudaFuncAttributes built{};
  check(cudaFuncGetAttributes(&built, forward_kernel<T, has_dropout>));
  const int bytes = op.dy ? sizeof(BackwardTiles<T>) : sizeof(ForwardTiles<T>);
  if (built.ptxVersion < 80 || bytes > static_cast<int>(context.device.sharedMemPerBlockOptin)) return {};
  const auto pass = [&](void (*kernel)(AttentionOperands), Size heads) -> Kernel {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    return [=] { launch(kernel, op.batch * heads * ceil_div(op.length, T::kept_rows), T::threads, bytes, stream, op); };
  };
  if (!op.dy) return pass(forward_kernel<T, has_dropout>, op.heads);
  return in_turn(pass(query_gradient_kernel<T, has_dropout>, op.heads),
                 pass(key_gradient_kernel<T, has_dropout>, op.kv_heads));
}

// Heads are padded with zeros to `width`.
template <int width>
Kernel at_width(const Context& context, const AttentionOperands& op, cudaStream_t stream) {
  return (op.dropout ? make_passes<Fp32Tiles<width>, true> : make_passes<Fp32Tiles<width>, false>)(context, op, stream);
}

}  // namespace

Kernel fp32_attention(const Context& context, const AttentionOperands& op, cudaStream_t stream) {
  if (op.qkv.dtype != DType::f32 || op.head_size % 4 != 0 || op.head_size > 128) return {};
  for (const Array& array : {op.qkv, op.y, op.dy, op.dqkv}) {
    if (reinterpret_cast<std::uintptr_t>(array.data) % sizeof(float4) != 0) return {};
  }
  return (op.head_size <= 64 ? at_width<64> : at_width<128>)(context, op, stream);
}

}  // namespace ds::cuda
