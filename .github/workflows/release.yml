# A tag such as v0.2.0 makes a draft release with the packages. Started by hand, it only builds and tests them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup update stable
      - run: scripts/package
      - name: Try the .deb and the wheel
        run: |
          sudo dpkg -i dist/*.deb
          novasched init trial
          novasched explain --cloud trial/cloud.yaml --flavor small
          python3 -m venv trial/venv
          trial/venv/bin/pip install dist/*.whl
          cmp trial/venv/bin/novasched /usr/bin/novasched
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
