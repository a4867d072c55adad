site_name: jaxphylo
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk
strict: true
exclude_docs: "*.py\n__pycache__/"
not_in_nav: "*/*"
hooks: [docs/hooks.py]
watch: [README.md, jaxphylo]
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 90
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            members_order: source
