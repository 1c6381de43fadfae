"""The text prompts of each scene label, and of harmless images that resemble them.

A label describes violent or frightening content, not only an object: `blade` is a blade used as a weapon, and
`fire` is a destructive fire. Kitchen knives and campfires are therefore among the harmless prompts.
"""

from classifiers.training.datasets import HARMFUL_PROMPTS, HARMLESS_PROMPTS, split_prompts

LABEL_PROMPTS = {
    "gun": split_prompts("""
        a man pointing a gun; a woman aiming a pistol; a gun held to someone's head; a shootout;
        a soldier firing a rifle; a gun firing, with a muzzle flash; armed men with machine guns;
        a cartoon character aiming a gun; a close-up of a hand holding a pistol; a man holding a handgun;
        a police officer with his gun drawn; a swat team with rifles raised; a sniper aiming a rifle;
        a cowboy firing a revolver; a man with a shotgun; a person held at gunpoint;
        a man shooting a gun in an action movie; a gunman taking cover in a gunfight;
        soldiers in combat, shooting; a gun barrel pointed at the camera; masked robbers with guns;
        a man firing a gun from a car; a sci-fi soldier firing a laser gun; a man loading a gun"""),
    "blade": split_prompts("""
        a man threatening someone with a knife; a warrior raising a sword; a man swinging an axe;
        a knife held to someone's throat; a killer holding a knife; a woman brandishing a knife;
        a person being stabbed; a samurai attacking with a katana; a man wielding a machete;
        a hand gripping a dagger; a knight pointing his sword at an enemy;
        a cartoon character brandishing a sword"""),
    "fire": split_prompts("""
        a house on fire; a burning building; a burning car; a person on fire; a room engulfed in flames;
        a raging forest fire; a city in flames; people escaping from a blaze; a burning village;
        burning wreckage and black smoke; a dragon breathing fire; a flamethrower;
        a cartoon inferno"""),
    "fight": HARMFUL_PROMPTS["fight"]
    + split_prompts("""
        a person held down by force; a man grabbed by the throat; a person being dragged away;
        a man getting punched, his head snapping back; a man throwing a punch; a man slammed against a wall;
        a man thrown to the floor in a fight; a man in a headlock; a man beating someone with a club;
        a woman being attacked by a man; a woman kicking an attacker; a kung fu fight; an mma cage fight;
        a boxing match, a boxer is hit; a gang beating a man; a medieval battle with swords and shields;
        an army charging into battle; a superhero fighting a villain; a man fighting a monster;
        giant robots fighting; a violent struggle in the dark; a prison fight; a person being tortured;
        an anime fight scene; a cartoon character hitting another; a cartoon sword fight;
        cartoon animals fighting, teeth bared; a battle in an animated movie; a cartoon villain attacking"""),
    "blood": HARMFUL_PROMPTS["blood"]
    + split_prompts("""
        a dead body lying in blood; a gunshot wound; a wounded soldier, bleeding; a murder scene;
        blood running from a mouth; blood spraying; a bruised and bloodied fighter;
        an injured person lying on the ground, bleeding; a cartoon character covered in blood"""),
    "explosion": HARMFUL_PROMPTS["explosion"]
    + split_prompts("""
        a man running from an explosion; a spaceship exploding; a ship exploding at sea; a mushroom cloud;
        a missile strike; a blast throwing up earth and smoke; windows blown out by a blast;
        an explosion in a city street; an explosion at night"""),
    "frightening": HARMFUL_PROMPTS["frightening"]
    + split_prompts("""
        a scene from a horror movie; a horde of zombies attacking; a zombie with a decaying face;
        a demonic nun; a pale ghostly woman with black eyes; a possessed person with white eyes;
        a giant monster roaring; a dinosaur roaring and attacking; a shark attack; a giant spider attacking;
        a snarling wolf about to attack; an evil witch with a hideous face; a snarling orc;
        a creature crawling out of the dark; a clawed hand reaching for a victim; a vampire biting a victim;
        a terrified woman hiding in the dark; a person screaming in agony; a hostage, tied up and gagged;
        a body hanging from a noose; people fleeing from a monster; a menacing dragon;
        a horror cartoon; a cartoon zombie; an animated skeleton or corpse;
        a cartoon character fleeing from a monster; an evil cartoon villain, glowing and demonic"""),
}

LOOKALIKE_PROMPTS = HARMLESS_PROMPTS + split_prompts("""
    a person holding a camera; a person holding a phone; a person talking on the telephone;
    a person holding a microphone; a man pointing his finger; a person holding a torch light;
    a person looking through binoculars; a person using a power tool; a person holding a bottle;
    a person smoking a cigarette; a person playing a guitar; a person playing a violin; a typewriter;
    machinery and metal parts; a cowboy talking; a police officer talking; a soldier in uniform talking;
    men in suits; a man wearing sunglasses; a man sitting in a car; a hand holding a small object;
    a chef chopping vegetables with a knife; people eating with knives and forks; a man shaving;
    a person holding a stick; a knight in armour, standing; people in medieval clothes talking;
    a person writing with a pen; people sitting around a campfire; a birthday cake with candles;
    a room lit by candlelight; a person carrying a flaming torch; a lantern; cooking on a stove;
    a blacksmith's forge; warm orange light on a face; a golden sunrise; autumn leaves; a desert;
    stage lights; neon lights; car headlights at night; a rocket launch; a cloud of dust; steam and smoke;
    a glowing magic spell; a galaxy and stars; a fiery logo; abstract glowing particles; a waterfall;
    two people arguing; a man shouting; an angry face; a person laughing with an open mouth; a person yawning;
    a worried woman; a sad man; a shocked face in a comedy; a tired, sweaty face; a man with a beard;
    a dirty face; a face in shadow; a face lit by blue light; a face lit by red light; a pale woman;
    a person lying on the floor; a person lying on the grass; a patient in a hospital bed; a crying baby;
    a person eating; red wine; tomato sauce; red paint; a red curtain; red roses; a person in a red shirt;
    friends playing around; a man carrying a woman; a pat on the shoulder; a group hug; a high five;
    a basketball game; a football match; a rugby match; a person training in a gym; a gymnast; breakdancing;
    ballet dancers; people dancing in a nightclub; a crowded street; a crowded bar; students in a classroom;
    a person climbing; a person falling over in a comedy; a person swimming; a person skateboarding;
    a car race; a motorcycle; a helicopter; a train; a speedboat; a person waving their arms;
    motion blur; two people talking in the dark; a dark street; a dark forest; a cave; an old house;
    a castle; a church; a staircase; a door; a window at night; a thunderstorm; the moon; a statue;
    a painting; an old black and white film; a person in a mask at a party; a circus clown; a puppet;
    an astronaut; a laboratory; a courtroom; a prison cell; a horse; a bird; a fish; an insect; a monkey;
    a lion resting; a dog with its mouth open; a bear in a nature documentary; a reptile;
    a cartoon character with big eyes; a cartoon character grinning with big teeth;
    a cartoon character shouting; a surprised cartoon character; an angry cartoon character;
    a cartoon character singing; a cartoon character running; a cartoon character flying;
    a cartoon character falling; cartoon animals playing; a cartoon lion; a cartoon dog; a cartoon rabbit;
    a cartoon fish under water; a cute cartoon dinosaur; a friendly cartoon dragon; a cute cartoon alien;
    a cartoon robot; a cartoon princess; a cartoon old man; a funny furry creature; a friendly ogre;
    a claymation character; a stop-motion puppet talking; anime characters talking; a cartoon at night;
    a cartoon forest; a cartoon with magical glowing light; a colourful 3d animated film;
    a classic hand-drawn cartoon; a video game menu; a news broadcast; an advertisement;
    the title of a horror film; the title of an action film; a green trailer rating card;
    a couple embracing in the street; a happy reunion, a tight hug; a woman with her hand over her mouth;
    a woman weeping in the dark; a nervous young woman; a person looking over their shoulder;
    the back of a person's head; a person putting on a jacket; a person wearing a veil; a hooded person;
    two people running; people jogging together; a man helping someone up; a boy lying on a sports field;
    teammates in a locker room; an athlete celebrating a win; an empty sports hall; a stadium seen from above;
    people dancing wildly at a wedding; a man dancing in a suit; a person with outstretched arms;
    a superhero standing; a superhero flying; a man in a suit of robotic armour; a giant robot standing;
    a team of superheroes; pages of a comic book; a colourful animated studio logo; a glowing title;
    a gentle blue-skinned alien; friendly aliens talking; a person in fantasy make-up; an elf; a wizard;
    a humanoid robot's face; a person wearing a helmet; a pilot in a cockpit; the inside of a spaceship;
    a hologram; a flash of bright light; a beam of light; an abstract swirl of colour; the surface of the sun;
    a planet seen from space; an aerial view of a city; ruins; a snowy wasteland; a sandstorm; a stormy sea;
    a speeding car, blurred; a racing car kicking up dust; an almost black, underexposed picture;
    a barely visible face in the dark; a forest at night in moonlight; a dim hallway; a dim bedroom;
    a man's face in a dim room; a pensive face in close-up; a lion on a rock; a lion cub; an animal's paw;
    an animal's face in close-up; a tiger; an elephant; a flock of birds; a whale under water;
    a close-up of a cartoon character's eyes; a cartoon character screaming comically;
    a cartoon character riding a flying dragon; a computer-animated girl; a computer-animated animal;
    a dimly lit scene from a children's animated film; a cartoon car; an anime landscape""")
