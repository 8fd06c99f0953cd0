{% set project = load_file_data("../pyproject.toml", from_recipe_dir=True)["project"] %}

package:
  name: {{ project["name"] }}
  version: {{ project["version"] }}

source:
  path: ..

build:
  noarch: python
  entry_points:
    {% for name, target in project["scripts"].items() %}
    - {{ name }} = {{ target }}
    {% endfor %}
  script: {{ PYTHON }} -m pip install . --no-deps --no-build-isolation -vv

requirements:
  host:
    - python {{ project["requires-python"] }}
    - pip
    - setuptools >=64
    - vl-convert-python >=1.6
  run:
    - python {{ project["requires-python"] }}
    - qiime2 >=2024.10
    - q2-types >=2024.10
    {% for dependency in project["dependencies"] %}
    - {{ dependency.replace(">=", " >=") }}
    {% endfor %}

test:
  imports:
    - q2_jointrpca
    - q2_jointrpca.report
    - qiime2.plugins.jointrpca
  commands:
    - python -m q2_jointrpca.example_data data
    # Through the Artifact API, since the command line's package has changed its name.
    - python -c "from qiime2 import Artifact; from qiime2.plugins.jointrpca.actions import analyze; analyze([Artifact.import_data('MultiOmicTables', 'data/cohort/tables', 'MultiOmicFilesDirectoryFormat')])"

about:
  license: {{ project["license"]["text"] }}
  license_file: LICENSE
  summary: {{ project["description"] }}
