# Builds one wheel for each torch below, and checks it against that torch's own wheels. No GPU is needed.
name: wheels

on: [push, pull_request]

jobs:
  wheel:
    runs-on: ubuntu-22.04
@rocm     # Use the image of the ROCm that the torch below was built with.
@rocm     container: rocm/dev-ubuntu-22.04:@ROCM_IMAGE@
    strategy:
      fail-fast: false
      matrix:
        include:
          - torch: "@TORCH@"
@cpu             index: https://download.pytorch.org/whl/cpu
@cuda             index: https://download.pytorch.org/whl/cu@PACKED_SDK_VERSION@
@cuda             cuda: "@SDK_VERSION@"
@rocm             index: https://download.pytorch.org/whl/rocm@SDK_VERSION@
    env:
      # felloe is not on a package index. Set the repository variable FELLOE_URL to git+ and its git URL.
      FELLOE_URL: ${{ vars.FELLOE_URL }}
      TORCH: ${{ matrix.torch }}
      TORCH_INDEX: ${{ matrix.index }}
@cuda       CUDA: ${{ matrix.cuda }}
@gpu       # Fail, rather than leave the GPU kernel out.
@gpu       USE_GPU: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install "felloe[backend] @ ${FELLOE_URL:?set the repository variable FELLOE_URL}" numpy pytest
          pip download -d torch-wheels --index-url "$TORCH_INDEX" "torch==$TORCH"
          pip install --no-index --find-links torch-wheels torch
@cuda           # From CUDA 13, nvcc is a wheel too. For CUDA 12, run this job in an image that has the toolkit.
@cuda           pip install "cuda-toolkit[nvcc,cccl,crt,nvvm]==$CUDA.*"
      - name: Build
        run: pip wheel -v --no-build-isolation --no-deps -w dist .
      - name: Bundle
@cpu         run: felloe bundle dist/*.whl
@cuda         run: felloe bundle dist/*.whl --require-sdk
@rocm         run: felloe bundle dist/*.whl --provided-by torch-wheels
      - name: Verify
@cpu         run: felloe verify wheelhouse/*.whl --with torch-wheels --import myops
@cuda         run: felloe verify wheelhouse/*.whl --with torch-wheels --import myops --gpu sm_90
@rocm         run: felloe verify wheelhouse/*.whl --with torch-wheels --import myops --gpu gfx942
      - name: Test
        run: |
          pip install --no-deps wheelhouse/*.whl
          pytest
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ strategy.job-index }}
          path: wheelhouse/*.whl
