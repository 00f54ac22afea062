# The site: `make docs` builds it into build/site. A page under docs/ that `nav` lacks fails the build.
site_name: Benthic
site_description: A Python harness for deep agents
site_dir: build/site
strict: true
use_directory_urls: false # so that it also opens from the disk
exclude_docs: _site/*.py
hooks: [docs/_site/generate.py]
watch: [src, examples]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Examples: [] # a page for each file in examples/
  - The command:
      - Using it: cli.md
      - Modes and approvals: modes.md
      - Scripts and CI: scripting.md
      - Settings: settings.md
      - MCP servers: mcp.md
      - Hooks: hooks.md
      - Customizing it: customizing.md
  - Models:
      - Providers: models.md
      - Small models: small-models.md
      - Evaluation: evaluation.md
  - Files and commands:
      - File tools: files.md
      - Patches, for GPT models: apply-patch.md
      - Backends: backends.md
      - Shells and sandboxes: sandboxes.md
      - Background commands: jobs.md
      - Storage: storage.md
  - More tools:
      - The web: web.md
      - Tool search: tool-search.md
      - Tools from code: code-mode.md
  - Running an agent:
      - Subagents: subagents.md
      - Approvals: approvals.md
      - Steering, cancelling and asking: steering.md
      - Usage and budgets: budgets.md
      - Recovery and rewind: rewind.md
      - Context: context.md
      - Checking the work: checks.md
      - Middleware: middleware.md
      - Serving and tracing: serving.md
      - Many machines: scaling.md
  - Memory:
      - Memory and skills: memory-and-skills.md
      - Learning: learning.md
      - Search: search.md
      - Engines: engines.md
  - Extending Benthic: extending.md
  - The project:
      - Migrating from deepagents: migrating.md
      - Guarantees: guarantees.md
      - Performance: performance.md
      - Harbor: harbor.md
      - Architecture: architecture.md
  - API reference: [] # a page for each public package

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the theme would fetch its fonts from another host
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }
  features: [content.code.copy, navigation.footer, search.highlight]
extra_css: [_site/style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            docstring_options: { warnings: false } # a docstring may describe several arguments in one line
            docstring_section_style: list
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
