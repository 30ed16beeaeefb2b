ds_backend_module(cuda
  attention.cu attention_fp32.cu attention_unfused.cu elementwise.cu embedding.cu image.cu loss.cu norm.cu optimizer.cu
  portable.cu quantize.cu
  attention_cudnn.cpp backend.cpp collectives.cpp executor.cpp gemm.cpp host_calls.cpp linear.cpp)
target_include_directories(ds_cuda SYSTEM PRIVATE ${DS_CUDNN_INCLUDE} ${DS_CUDNN_FRONTEND_INCLUDE} ${DS_NCCL_INCLUDE})
target_link_libraries(ds_cuda PRIVATE ds_host CUDA::cudart_static CUDA::cublasLt CUDA::cuda_driver CUDA::nvrtc
                      ${DS_CUDNN_LIBRARY} ${DS_NCCL_LIBRARY})
set(nvcc_options --expt-relaxed-constexpr -Xcompiler=-Wall)
target_compile_options(ds_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

# Their instructions exist on no other GPU, older or newer.
add_library(ds_hopper OBJECT hopper/attention.cu hopper/matmul.cu)
set_target_properties(ds_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(ds_hopper PRIVATE ${nvcc_options} -gencode=arch=compute_90a,code=sm_90a)
target_link_libraries(ds_hopper PRIVATE ds_kernel)
target_link_libraries(ds_cuda PRIVATE ds_hopper)

# It only builds graphs at start-up, and optimising it takes minutes.
set_source_files_properties(attention_cudnn.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(ds_cuda PROPERTIES INSTALL_RPATH "${DS_CUDA_RPATH}")
