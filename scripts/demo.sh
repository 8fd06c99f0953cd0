#!/bin/bash
# Both analyses on simulated data, through the qiime command line.
set -euo pipefail
mkdir -p demo
cd demo
rm -rf data joint-rpca vsp reports
python -m q2_jointrpca.example_data data

set -x
for study in cohort survey; do
    qiime tools import --type MultiOmicTables --input-format MultiOmicFilesDirectoryFormat \
        --input-path data/$study/tables --output-path data/$study.qza
done
qiime jointrpca analyze --i-tables data/cohort.qza \
    --m-sample-metadata-file data/cohort/metadata.tsv \
    --m-feature-metadata-file data/cohort/taxonomy.tsv \
    --p-subject-column subject --output-dir joint-rpca
qiime jointrpca analyze-vsp --i-table data/survey.qza \
    --m-sample-metadata-file data/survey/metadata.tsv \
    --m-feature-metadata-file data/survey/taxonomy.tsv --output-dir vsp
mkdir reports
qiime tools export --input-path joint-rpca/report.qzv --output-path reports/joint-rpca
qiime tools export --input-path joint-rpca/network_report.qzv --output-path reports/network
qiime tools export --input-path vsp/report.qzv --output-path reports/vsp
{ set +x; } 2>/dev/null

echo
echo "The artifacts are in $PWD/joint-rpca and $PWD/vsp. Open the reports in a browser:"
printf '  %s\n' "$PWD"/reports/*/index.html
