# Every published number that the kit shows, with where it stands. Accuracies are in percent.
# SACCL: Self-aware cycle curriculum learning for multiple-choice reading comprehension, DOI 10.7717/peerj-cs.1179.
# BERT-IDM: An Idiom Reading Comprehension Model Based on Multi-Granularity Reasoning and Paraphrase Expansion,
# DOI 10.3390/app13095777.
saccl_3:
  source: SACCL, Table 3
  columns: [dev EM, dev precision, dev recall, dev F1, test EM, test precision, test recall, test F1]
  rows:
    BERT, quoted: [65.70, null, null, null, 64.70, null, null, null]
    baseline: [65.67, 65.64, 65.62, 65.58, 65.95, 66.09, 66.05, 65.97]
    SCL: [65.85, 65.80, 65.85, 65.78, 65.69, 65.74, 65.78, 65.66]
    CTS: [65.95, 65.86, 65.90, 65.84, 65.80, 65.80, 65.88, 65.76]
    RoBERTa baseline: [67.76, 67.67, 67.77, 67.70, 66.98, 66.94, 66.97, 66.91]
    RoBERTa SCL: [67.85, 67.74, 67.92, 67.81, 67.26, 67.19, 67.26, 67.20]
    RoBERTa CTS: [68.18, 68.07, 68.23, 68.13, 67.54, 67.50, 67.57, 67.51]
    ALBERT baseline: [53.87, 53.68, 53.86, 53.68, 53.62, 53.48, 53.66, 53.51]
    ALBERT SCL: [55.79, 55.68, 55.86, 55.73, 55.54, 55.47, 55.58, 55.48]
    ALBERT CTS: [55.79, 55.68, 55.86, 55.73, 55.54, 55.47, 55.58, 55.48]
saccl_length:
  source: SACCL, "Document length analysis"
  columns: [percent]
  rows:
    training documents over 512: [14.2]
c3_counts:
  source: SACCL's description of the data set
  columns: [documents, questions]
  rows:
    train: [null, 11869]
    dev: [null, 3816]
    test: [null, 3892]
    all: [13369, 19577]
idm_1:
  source: BERT-IDM, Table 1
  columns: [passages, blanks, idioms, mean length]
  rows:
    train: [520711, 648920, 3848, 99]
    dev: [20000, 24822, 3458, 99]
    test: [20000, 24948, 3502, 99]
    out: [20096, 30023, 3626, 127]
idm_4:
  source: BERT-IDM, Table 4
  columns: [test, out, CNCID]
  rows:
    BiLSTM: [71.5, 61.3, 25.8]
    BERT: [78.2, 64.3, 37.6]
    RoBERTa: [81.8, 65.9, 43.8]
    BERT-IDM base: [81.6, 66.3, 44.2]
    XLNet: [82.0, 65.7, 41.6]
    Full: [83.2, 67.5, 46.7]
    humans: [87.1, 86.2, 78.0]
idm_5:
  source: BERT-IDM, Table 5
  columns: [1, 2, 3, 4, 5]
  rows:
    12SA: [81.2, 80.5, 79.4, 79.1, 79.9]
    6GA+6SA: [82.8, 82.1, 81.7, 81.0, 80.2]
    4GA+4SA+4WA: [83.0, 82.8, 82.5, 81.9, 81.4]
idm_6:
  source: BERT-IDM, Table 6
  columns: [test, out, CNCID]
  rows:
    BERT: [79.1, 63.5, 37.9]
    BERT-IDM base: [81.6, 66.3, 44.2]
    base + MGIA: [82.7, 65.9, 44.5]
    base + XLNet: [82.6, 66.0, 42.5]
    Full: [83.2, 67.5, 46.7]
