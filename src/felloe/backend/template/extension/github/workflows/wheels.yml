# Builds and tests a wheel for each cell of torch, SDK and Python. No GPU is needed.
# A tag such as v0.1.0 also publishes them: the wheels as the release's assets, and an index of them on the
# branch gh-pages. Turn on GitHub Pages for that branch, and users can install with pip from one of its folders.
name: wheels

on: [push, pull_request]

permissions:
  contents: read

env:
  # felloe is not on a package index. Set the repository variable FELLOE_URL to git+ and its git URL.
  FELLOE_URL: ${{ vars.FELLOE_URL }}

jobs:
  cells:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install felloe
        run: pip install "felloe[build] @ ${FELLOE_URL:?set the repository variable FELLOE_URL}"
      - name: List the cells
        id: list
@stable         # The wheel of one torch and one Python serves all the later ones.
@cxx         # Each torch needs a wheel of its own. List more, as in --torch 2.13,2.14 or --torch '>=2.13'.
@gpu         # For @SDK@@SDK_VERSION@ and other releases too, give --sdk-version a list, or all.
        run: |
@cpu           matrix=$(felloe build --matrix --torch @TORCH_SERIES@ --python 3.12 --sdk cpu)
@gpu           matrix=$(felloe build --matrix --torch @TORCH_SERIES@ --python 3.12 --sdk @SDK@ --sdk-version @SDK_VERSION@)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  build:
    needs: cells
    name: ${{ matrix.name }}
@rocm     # ROCm and its torch need more than a standard runner's 14 GB of disk. Name a larger one in the variable RUNNER.
    runs-on: ${{ vars.RUNNER || 'ubuntu-24.04' }}
@image     # This ROCm has no wheels of its compiler.
@image     container: rocm/dev-ubuntu-22.04:@SDK_VERSION@-complete
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.cells.outputs.matrix) }}
    env:
      TORCH: ${{ matrix.torch }}
      SDK: ${{ matrix.sdk }}
      SDK_VERSION: ${{ matrix.sdk_version }}
      PYTHON_VERSION: ${{ matrix.python }}
      CCACHE_DIR: /tmp/ccache
    steps:
@image       - name: Install git
@image         run: apt-get update && apt-get install -y git
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache/restore@v5
        with:
          path: /tmp/ccache
          key: ${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ matrix.name }}-
      - name: Install felloe
        run: pip install "felloe[build] @ $FELLOE_URL"
      - name: Build
        # A job ends after six hours. This leaves time to save ccache's files, so that a second attempt resumes.
        timeout-minutes: 330
        run: felloe build . --torch "$TORCH" --python "$PYTHON_VERSION" --sdk "$SDK" --sdk-version "$SDK_VERSION"
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: /tmp/ccache
          key: ${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Test
        run: |
          uv venv /tmp/user
@cpu           felloe install --python /tmp/user --sdk cpu "torch==$TORCH"
@gpu           felloe install --python /tmp/user --sdk "$SDK" --sdk-version "$SDK_VERSION" --gpu all "torch==$TORCH"
          uv pip install --python /tmp/user wheelhouse/*.whl numpy pytest
          /tmp/user/bin/pytest
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: ${{ matrix.name }}
          path: wheelhouse

  publish:
    needs: build
    if: startsWith(github.ref, 'refs/tags/v')
    runs-on: ubuntu-24.04
    concurrency: publish
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v7
        with:
          path: wheelhouse
          merge-multiple: true
      - name: Install felloe
        run: pip install "felloe @ $FELLOE_URL"
      - name: Index
        # The branch holds the earlier releases' pages, to which this adds.
        run: |
          if git ls-remote --exit-code --heads origin gh-pages; then
            git fetch origin gh-pages
            git worktree add -B gh-pages site FETCH_HEAD
          else
            git worktree add --orphan -b gh-pages site
          fi
          felloe index wheelhouse -o site --per-torch \
            --url "https://$GITHUB_REPOSITORY_OWNER.github.io/${GITHUB_REPOSITORY#*/}/" \
            --files-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME/"
      - name: Publish
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --generate-notes
          gh release upload --clobber "$GITHUB_REF_NAME" wheelhouse/*.whl
          cd site
          touch .nojekyll
          git add --all
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --allow-empty --message "Publish $GITHUB_REF_NAME"
          git push origin gh-pages
