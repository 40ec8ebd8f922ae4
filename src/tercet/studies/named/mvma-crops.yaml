about: "MVMA's number of local crops."
recipe: mvma
grid: {picture.local.count: [0, 2, 4, 6]}
against: picture.local.count
